"""The gateway's limits on size, time and open requests. docs/gateway.md lists them."""

from dataclasses import dataclass

MAX_BODY_BYTES = 32 * 2**20
"""Of a request, once it is decompressed. Anthropic's own limit is the same."""
MAX_ANSWER_BYTES = 64 * 2**20
"""Of an unstreamed answer, or of one event in a stream. It leaves room for generated images."""
MAX_OPEN_BYTES = 512 * 2**20
"""Of all open requests' bodies together, which are kept in case another model must be asked."""
MAX_FEEDBACK_BYTES = 64 * 2**10

CONNECT_S = 10.0
CALL_S = 3600.0
"""No call to an upstream lasts longer, even if it keeps sending."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits that `signalbox serve` has options for."""

    upstream_timeout_s: float = 300.0  # half of the SDKs' own timeout, so that there is time to fall back
    client_timeout_s: float = 30.0
    drain_s: float = 25.0  # Kubernetes kills a pod 30 seconds after SIGTERM.
    open_requests: int = 4096

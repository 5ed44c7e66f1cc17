"""The gateway's errors. Only `GatewayError` reaches a caller, and each API's dialect writes it in its own form."""


class GatewayError(Exception):
    """`code` is a word for programs to match. `is_final` tells an SDK not to retry a status that it usually would."""

    def __init__(
        self, status: int, code: str, message: str, *, retry_after_s: float | None = None, is_final: bool = False
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.retry_after_s, self.is_final = retry_after_s, is_final


class Unavailable(Exception):
    """The replicas' Redis cannot be reached."""

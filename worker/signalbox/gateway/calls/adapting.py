"""Changes a request for a model that rejects one of its settings, as reasoning models reject `temperature`.

Only a setting whose loss leaves the question the same is changed. A model that rejects tools, images or a response
format is left out instead.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Hashable

from signalbox.gateway.calls.faults import Cause, Fault

Changes = dict[str, str | None]
"""From a field of the request to its new name, or to None if it is left out."""

MAX_REMEMBERED = 4096

_CHANGES: Changes = {
    "max_tokens": "max_completion_tokens",
    "max_completion_tokens": "max_tokens",
    "temperature": None,
    "top_p": None,
    "top_k": None,
    "presence_penalty": None,
    "frequency_penalty": None,
    "stream_options": None,
}
_FIELD = re.compile(rf"\b({'|'.join(_CHANGES)})\b")
_REJECTED = re.compile(
    "unsupported|not supported|does(n't| not) support|deprecated|unknown (parameter|field|name)|unrecognized"
    "|not permitted|extra_forbidden|only the default|cannot both be|(not|only \\S+ is) allowed",
    re.IGNORECASE,
)


def change_for(fault: Fault, api: str, fields: Collection[str], made: Changes) -> Changes:
    """The one further change that an upstream's error calls for, or none.

    >>> fault = Fault(cause=Cause.UNFIT, message="Unsupported parameter: 'max_tokens' is not supported.")
    >>> change_for(fault, "chat", ["messages", "max_tokens"], {})
    {'max_tokens': 'max_completion_tokens'}
    """
    words = f"{fault.message} {fault.labels}"
    if fault.cause not in (Cause.CALLER, Cause.UNFIT) or not _REJECTED.search(words):
        return {}
    for name in _FIELD.findall(words):
        # Only chat has two names for the limit on an answer's length.
        if name in fields and name not in made and (_CHANGES[name] is None or api == "chat"):
            return {name: _CHANGES[name]}
    return {}


class Adaptations:
    """The changes that have worked, so that the next request of the same shape needs only one call."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Changes] = {}

    def known(self, shape: Hashable) -> Changes:
        return self._known.get(shape, {})

    def remember(self, shape: Hashable, changes: Changes) -> None:
        self._known[shape] = changes
        if len(self._known) > MAX_REMEMBERED:
            del self._known[next(iter(self._known))]

    async def fit(
        self,
        model: str,
        api: str,
        tenant: str | None,
        fields: Collection[str],
        attempt: Callable[[Changes], Awaitable[Fault | None]],
        may_go_on: Callable[[], bool] = lambda: True,
    ) -> None:
        """Call one model, and again for as long as it rejects a setting that can be changed."""
        # A model may reject a setting only beside another, and no tenant's errors may change another's requests.
        shape = model, api, tenant, hash(frozenset(fields))
        changes = known = self.known(shape)
        while (fault := await attempt(changes)) is not None:
            if not (more := change_for(fault, api, fields, changes)) or not may_go_on():
                return
            changes = changes | more
        if changes is not known:
            self.remember(shape, changes)

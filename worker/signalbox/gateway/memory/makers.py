"""Which model answered a request, served a conversation or made a mark, and for which tenant. Only hashes are kept."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, NamedTuple

from signalbox.gateway.memory.table import KEY_BYTES, Table
from signalbox_schemas.manifest import Manifest

Subject = tuple[Literal["request", "conversation", "mark"], str]

_NAME_BYTES = 4


class Made(NamedTuple):
    model: str | None  # None if the manifest no longer has it
    is_own: bool  # It was made for the tenant who asks.


class Makers:
    def __init__(self, table: Table, manifest: Manifest) -> None:
        self._table = table
        self._models: dict[bytes, str] = {}
        self.learn_names(manifest)

    def learn_names(self, manifest: Manifest) -> None:
        """An old name leads to the model that now has it as an alias."""
        self._models |= {_name_hash(alias): name for alias, name in manifest.by_alias.items()}

    async def remember(self, subjects: Iterable[Subject], model: str, tenant: str | None) -> None:
        value = _name_hash(model) + _name_hash(tenant or "")
        self._models.setdefault(value[:_NAME_BYTES], model)
        await self._table.put([_key(subject) + value for subject in subjects])

    async def recall(self, subjects: Sequence[Subject], tenant: str | None) -> list[Made | None]:
        values = await self._table.get([_key(subject) for subject in subjects])
        owner = _name_hash(tenant or "")
        return [
            Made(model=self._models.get(value[:_NAME_BYTES]), is_own=value[_NAME_BYTES:] == owner) if value else None
            for value in values
        ]

    async def close(self) -> None:
        await self._table.close()


def _key(subject: Subject) -> bytes:
    kind, name = subject
    return blake2b(name.encode(errors="surrogatepass"), digest_size=KEY_BYTES, person=kind.encode()).digest()


@lru_cache(maxsize=4096)
def _name_hash(name: str) -> bytes:
    return blake2b(name.encode(), digest_size=_NAME_BYTES).digest()

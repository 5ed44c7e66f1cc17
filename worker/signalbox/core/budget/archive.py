"""What has been charged under ids that are not in the window, so that a late bill still replaces what it corrects.

It holds requests that have left the window, and bills whose requests have not been seen. Few of them are ever looked
at again, so they are kept in compressed pages, and the index is built only once something is looked up. Past
`windows.bills` entries the oldest pages go. What they cost stays charged, and can no longer be corrected.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from operator import attrgetter

import msgspec
import numpy as np
import zstandard
from xxhash import xxh32_digest, xxh32_intdigest

from signalbox_state.books import Books, Page, Past
from signalbox_state.shard import ShardState, share

PAGE_ENTRIES = 48
"""Larger pages compress a little better, and take longer to open for one bill."""
MAX_REVISED = 256
"""Changed entries gather until there are this many, so that a run of late bills rewrites each page only once."""
_HASH_BYTES, _NUMBER_BITS = 4, 32

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(dict[str, Past]).decode


class Archive:
    def __init__(self, state: ShardState) -> None:
        self._state, self._pages, self._revised = state, state.books.pages, state.books.revised
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._opened = lru_cache(maxsize=16)(_entries_in)
        self._index = array("Q")  # in order; each is an id's hash, followed by the number of its page
        self._unindexed = list(self._pages.rows)
        self._entries = sum(_size(page) for page in self._pages.rows.values())
        self.stray_pages = sum(page.has_strays for page in self._pages.rows.values())

    def find(self, id: str) -> Past | None:
        if (past := self._revised.rows.get(id)) is None and (number := self._page_of(id)) is not None:
            return self._opened(self._pages.rows[number].body)[id]
        return past

    def has_stray(self, id: str) -> bool:
        """Whether bills wait for this request. It misses only the latest, which the window of early signals has."""
        past = self.find(id) if self.stray_pages else None
        return past is not None and past.is_stray

    def revise(self, id: str, past: Past) -> None:
        """Change an entry, or add one for a bill that has no request."""
        self._revised.put(id, past)
        if len(self._revised.rows) >= MAX_REVISED:
            self._write_back()

    def extend(self, entries: Iterable[tuple[str, Past]]) -> None:
        """Each hides any earlier entry with its id."""
        unwritten, most = iter(entries), share(self._state.manifest.windows.bills, self._state.shards)
        while page := dict(islice(unwritten, PAGE_ENTRIES)):
            for id in self._revised.rows.keys() & page.keys():
                self._revised.remove(id)
            self._append(page)
        while self._pages.rows and self._entries - _size(self._pages.rows[next(iter(self._pages.rows))]) >= most:
            self._drop_oldest()

    def _write_back(self) -> None:
        by_page = defaultdict[int | None, dict[str, Past]](dict)
        for id, past in sorted(self._revised.rows.items()):  # A restored table may be in another order.
            by_page[self._page_of(id)][id] = past
            self._revised.remove(id)
        for number, changed in by_page.items():
            if number is not None:
                page = self._pages.rows[number]
                body = self._compress(_encode(self._opened(page.body) | changed))
                self._pages.put(number, msgspec.structs.replace(page, body=body))
        self.extend(by_page[None].items())

    def _append(self, entries: dict[str, Past]) -> None:
        number = next(reversed(self._pages.rows), -1) + 1
        page = Page(
            hashes=b"".join(map(xxh32_digest, map(str.encode, entries))),
            body=self._compress(_encode(entries)),
            has_strays=any(map(attrgetter("is_stray"), entries.values())),
        )
        self._pages.put(number, page)
        self._unindexed.append(number)
        self._entries += len(entries)
        self.stray_pages += page.has_strays

    def _drop_oldest(self) -> None:
        number, page = next(iter(self._pages.rows.items()))
        self._pages.remove(number)
        if self._unindexed[:1] == [number]:
            del self._unindexed[0]
        self._entries -= _size(page)
        self.stray_pages -= page.has_strays

    def _page_of(self, id: str) -> int | None:
        """The number of the latest page that has this id."""
        if self._unindexed:
            self._reindex()
        hashed = xxh32_intdigest(id.encode())
        place = bisect_left(self._index, (hashed + 1) << _NUMBER_BITS) - 1
        while place >= 0 and self._index[place] >> _NUMBER_BITS == hashed:
            page = self._pages.rows.get(number := self._index[place] % (1 << _NUMBER_BITS))
            if page is not None and id in self._opened(page.body):  # Two ids may have one hash.
                return number
            place -= 1
        return None

    def _reindex(self) -> None:
        """Take in the new pages, and leave out those that have been dropped."""
        old, pages = np.frombuffer(self._index, np.uint64), [self._pages.rows[number] for number in self._unindexed]
        hashes = np.frombuffer(b"".join(page.hashes for page in pages), ">u4").astype(np.uint64)
        numbers = np.repeat(np.array(self._unindexed, np.uint64), [_size(page) for page in pages])
        new = np.sort(hashes << np.uint64(_NUMBER_BITS) | numbers)
        kept = old[old.astype(np.uint32) >= next(iter(self._pages.rows))]
        self._index, self._unindexed = array("Q", np.insert(kept, kept.searchsorted(new), new).tobytes()), []


def entries_of(books: Books) -> Iterator[tuple[str, Past]]:
    """Oldest first. Of two with one id, the later counts."""
    for page in books.pages.rows.values():
        yield from _entries_in(page.body).items()
    yield from books.revised.rows.items()


def _entries_in(body: bytes) -> dict[str, Past]:
    return _decode(zstandard.decompress(body))


def _size(page: Page) -> int:
    return len(page.hashes) // _HASH_BYTES

"""Requests to features: standardised, bounded and WIDTH wide, with nothing to download.

    | 10 log counts | 12 for the task hint and the traits | 64 topics | 32 soft cluster memberships |

All but the 12 come from the ask alone. Topics are its TF-IDF, or the caller's own vector, reduced by SVD. The
memberships let a linear predictor treat kinds of prompt apart. Until `fit` has seen enough rows, axes and clusters
are a fixed projection.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from hashlib import shake_128
from itertools import pairwise
from weakref import WeakValueDictionary

import numpy as np

from signalbox.core.features.reading import Reading
from signalbox.core.features.terms import BUCKETS, COUNTS, terms
from signalbox_schemas.content import Content
from signalbox_state.arrays import STEPS, WIDTH, Features, Floats, Integers
from signalbox_state.prior import Encoding, Prior

TASK, TOPICS, CLUSTERS = 12, 64, 32
FIRST_TOPIC = COUNTS + TASK
SHARPNESS = 8.0
TRAIT_WEIGHT = 0.3
"""A trait's code beside a task hint's. More tells applications apart sooner, and lets a new system prompt move more."""
FEW_TEXTS = 8
"""Up to this many are summed one by one, which is quicker than building a sparse matrix. The sums are the same."""


def signs(name: str, *shape: int) -> Floats:
    """A fixed array of +-1, from a hash so that no library's generator can change it."""
    size = int(np.prod(shape))
    bits = np.unpackbits(np.frombuffer(shake_128(name.encode()).digest(size // 8 + 1), np.uint8), count=size)
    return (bits.view(np.int8) * np.int8(2) - np.int8(1)).astype(np.float32).reshape(shape)


@lru_cache(maxsize=4096)
def _context_code(task: str | None, traits: tuple[str, ...]) -> Floats:
    """(TASK,), in steps: the sum of a fixed code for the task and a fainter one for each trait."""
    code = np.zeros(TASK) if task is None else signs(f"task:{task}", TASK)
    for trait in traits:
        code = code + TRAIT_WEIGHT * signs(trait, TASK)
    return np.rint(code * STEPS)


@lru_cache(maxsize=4)
def _fixed_axes(width: int) -> Floats:
    return signs("axes", width, TOPICS) / np.float32(np.sqrt(TOPICS))


@lru_cache(maxsize=1)
def fixed_encoding() -> Encoding:
    typical_log_counts = [5.7, 4.0, 1.5, 2.3, 1.2, 0.8, 1.0, 0.4, 0.6, 2.0]
    mean = np.concatenate([typical_log_counts, np.zeros(TOPICS), np.full(CLUSTERS, 1 / CLUSTERS)])
    scale = np.concatenate([np.full(COUNTS, 0.8), np.full(TOPICS, np.sqrt(TOPICS)), np.full(CLUSTERS, 20.0)])
    clusters = signs("clusters", CLUSTERS, TOPICS) / np.sqrt(TOPICS)
    return Encoding(0, np.arange(BUCKETS), np.ones(BUCKETS), np.zeros(0), _fixed_axes(BUCKETS), mean, scale, clusters)


def unit_rows(x: Floats) -> Floats:
    unit: Floats = x / (np.sqrt(np.vecdot(x, x)) + 1e-12)[:, None]
    return unit


class Encoder:
    """Unfitted, it takes text and vectors of any width. Fitted, it takes the kind that it was fitted on."""

    def __init__(self, encoding: Encoding | None) -> None:
        self._fitted = encoding is not None
        self._encoding = encoding or fixed_encoding()
        clusters, self._to_steps = self._encoding.clusters, self._encoding.scale * STEPS
        self._centres, self._centre_sizes = SHARPNESS * clusters.T, SHARPNESS / 2 * np.vecdot(clusters, clusters)

    def objections(self, contents: Sequence[Content]) -> list[tuple[int, str]]:
        """The place of each content that is not of the fitted kind, and the reason to refuse it."""
        if not self._fitted:
            return []
        width = self._encoding.vector_width
        reason = f"features:fitted on vectors of width {width}" if width else "features:fitted on text"
        return [(row, reason) for row, content in enumerate(contents) if len(content.features or ()) != width]

    def encode(self, contents: Sequence[Content], readings: Sequence[Reading]) -> Features:
        """Content among the `objections` is encoded as zeros."""
        encoding, texts = self._encoding, [reading.ask for reading in readings]
        widths = [len(content.features or ()) for content in contents]
        if not any(widths) and not encoding.vector_width:
            values = self.raw_text(texts)
            values -= encoding.mean
            values *= self._to_steps
        else:
            values = np.zeros((len(contents), WIDTH - TASK))
            for width in {encoding.vector_width} & set(widths) if self._fitted else set(widths):
                rows = [i for i, own in enumerate(widths) if own == width]
                if width:
                    raw = self.raw_vectors(np.array([contents[i].features for i in rows]))
                else:
                    raw = self.raw_text([texts[i] for i in rows])
                values[rows] = (raw - encoding.mean) * self._to_steps
        # In place, because a fresh array for each step takes longer than the arithmetic.
        steps = np.rint(values.clip(-127.0, 127.0, out=values), out=values)
        features = np.zeros((len(contents), WIDTH), np.int8)
        features[:, :COUNTS], features[:, FIRST_TOPIC:] = steps[:, :COUNTS], steps[:, COUNTS:]
        for row, (content, reading) in enumerate(zip(contents, readings, strict=True)):
            if content.task or reading.traits:
                features[row, COUNTS:FIRST_TOPIC] = _context_code(content.task, reading.traits)
        return features

    def raw_text(self, texts: Sequence[str]) -> Floats:
        present, counts = terms(texts)
        if len(texts) <= FEW_TEXTS:
            rows = self._table.take(self._rows.take(present.buckets), axis=0)
            sums = np.array([rows[start:end].sum(0) for start, end in pairwise(present.bounds.tolist())], float)
        else:
            sums = (present.matrix(self._rows, len(self._table)) @ self._table).astype(float)
        return self._raw(np.log1p(counts), sums[:, :TOPICS] / np.sqrt(sums[:, TOPICS:] + 1e-12))

    def raw_vectors(self, vectors: Floats) -> Floats:
        counts = np.tile(self._encoding.mean[:COUNTS], (len(vectors), 1))
        if self._fitted:
            return self._raw(counts, ((vectors - self._encoding.origin) * self._encoding.weights) @ self._encoding.axes)
        # Its scale is unknown, so its direction gives the topics and its log length stands in for the text's.
        counts[:, 0] += np.log1p(np.linalg.norm(vectors, axis=1))
        return self._raw(counts, unit_rows(vectors) @ _fixed_axes(vectors.shape[1]))

    def _raw(self, counts: Floats, topics: Floats) -> Floats:
        return np.concatenate([counts, topics, self._memberships(topics)], axis=1)

    def _memberships(self, topics: Floats) -> Floats:
        """(requests, clusters): a softmax of -|direction - centre|^2."""
        weights: Floats = np.exp(unit_rows(topics) @ self._centres - self._centre_sizes)
        weights /= weights.sum(1, keepdims=True)
        return weights

    @cached_property
    def _rows(self) -> Integers:
        """Each bucket's row of the table. Unknown terms share one, so that the table stays in the processor's cache."""
        rows = np.zeros(BUCKETS, np.int32)
        rows[self._encoding.vocabulary] = np.arange(1, 1 + len(self._encoding.vocabulary))
        return rows

    @cached_property
    def _table(self) -> Floats:
        """(1 + terms, TOPICS + 1): each term's weighted axes, then its squared weight, which gives the norm."""
        weights = self._encoding.weights.astype(np.float32)[:, None]
        return np.pad(np.hstack([self._encoding.axes.astype(np.float32), weights]) * weights, ((1, 0), (0, 0)))


_encoders: WeakValueDictionary[str, Encoder] = WeakValueDictionary()


def encoder_of(prior: Prior) -> Encoder:
    """The one encoder for this prior. Its table takes 8 MB, so shards share it."""
    return _encoders.setdefault(prior.digest, Encoder(prior.encoding))

"""Fitting the feature map. It needs prompts only, no outcomes."""

import warnings
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from scipy.sparse import diags_array
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from signalbox.core.features import reading
from signalbox.core.features.encoder import CLUSTERS, TOPICS, Encoder, fixed_encoding, unit_rows
from signalbox.core.features.terms import COUNTS, terms
from signalbox_schemas.content import Content
from signalbox_schemas.errors import InvalidInput
from signalbox_state.arrays import Floats
from signalbox_state.prior import Encoding

MIN_ROWS = 50
MAX_ROWS = 20_000
ROWS_PER_CLUSTER = 10


def fit_encoding(rows: Sequence[Content], seed: int) -> Encoding | None:
    """None, for the fixed projection, where there are too few rows to do better."""
    widths = {len(row.features or ()) for row in rows}
    if len(widths) > 1:
        kinds = " and ".join(f"vectors of width {width}" if width else "text" for width in sorted(widths)[:2])
        raise InvalidInput(f"the history mixes {kinds}")
    if len(rows) < MIN_ROWS:
        return None
    sample = [rows[i] for i in np.random.default_rng(seed).permutation(len(rows))[:MAX_ROWS]]
    seed %= 2**32
    if widths == {0}:
        texts = [each.ask for each in reading.read_all(sample)]
        encoding = _text_axes(texts, seed)
        topics = Encoder(encoding).raw_text(texts)[:, COUNTS : COUNTS + TOPICS]
        encoding = replace(encoding, clusters=_clusters(topics, seed))
        return _standardised(encoding, Encoder(encoding).raw_text(texts))
    vectors = np.array([row.features for row in sample])
    encoding = _vector_axes(vectors, seed)
    encoding = replace(
        encoding, clusters=_clusters(Encoder(encoding).raw_vectors(vectors)[:, COUNTS : COUNTS + TOPICS], seed)
    )
    return _standardised(encoding, Encoder(encoding).raw_vectors(vectors))


def _text_axes(texts: Sequence[str], seed: int) -> Encoding:
    present = terms(texts)[0].matrix()
    frequency = present.sum(0)
    vocabulary = np.argsort(-frequency, kind="stable")[: (frequency >= 2).sum()].astype(np.uint16)
    weights = (1 + np.log((1 + len(texts)) / (1 + frequency[vocabulary]))).astype(np.float32)
    axes = _axes(normalize(present[:, vocabulary] @ diags_array(weights)), seed)
    return replace(fixed_encoding(), vocabulary=vocabulary, weights=weights, axes=axes.astype(np.float16))


def _vector_axes(vectors: Floats, seed: int) -> Encoding:
    spread = vectors.std(0)
    weights = (spread > 1e-12 * np.abs(vectors).max(0)) / (spread + 1e-300)
    axes = _axes((vectors - vectors.mean(0)) * weights, seed)
    return replace(
        fixed_encoding(), vector_width=vectors.shape[1], vocabulary=np.zeros(0, np.uint16), weights=weights, axes=axes,
        origin=vectors.mean(0),
    )  # fmt: skip


def _axes(matrix: Floats, seed: int) -> Floats:
    _, strengths, rows = randomized_svd(matrix, min(TOPICS, *matrix.shape), n_iter=3, random_state=seed)
    axes: Floats = np.pad(rows.T * (strengths > 1e-4 * strengths[0]), ((0, 0), (0, TOPICS - len(rows))))
    return axes


def _clusters(topics: Floats, seed: int) -> Floats:
    count = min(CLUSTERS, len(topics) // ROWS_PER_CLUSTER)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Fewer distinct prompts than clusters.
        centres = KMeans(count, n_init=1, max_iter=30, random_state=seed).fit(unit_rows(topics)).cluster_centers_
    # A centre far outside the unit ball gets no members.
    return np.vstack([centres, np.full((CLUSTERS - count, TOPICS), 0.5)])


def _standardised(encoding: Encoding, raw: Floats) -> Encoding:
    """Each count gets unit variance. Topics share one scale, as do clusters, so that weak ones stay weak."""
    variance = raw.var(0)
    counts, topics, clusters = np.split(variance, [COUNTS, COUNTS + TOPICS])
    spread = [np.sqrt(counts) + 0.05, *(np.full(len(v), max(_typical(v), 0.02)) for v in (topics, clusters))]
    return replace(encoding, mean=raw.mean(0), scale=1 / np.concatenate(spread))


def _typical(variances: Floats) -> float:
    return float(np.sqrt(variances.sum() / max((variances > 1e-12).sum(), 1)))

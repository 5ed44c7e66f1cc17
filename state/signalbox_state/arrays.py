"""Names for the arrays that state is made of."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Rows = NDArray[np.void]

Features = NDArray[np.int8]
"""(requests, WIDTH). Standardised values in steps of 1 / STEPS: small to keep, and the same in any batch."""

WIDTH = 118
STEPS = 16

_HALF, _FIRST_FOUR_BYTES = np.array(1 << 31, np.uint64), np.array(0xFFFFFFFF << 32, np.uint64)


def shortened(numbers: Floats) -> Floats:
    """Rounded in place to about six digits, which leaves the last four bytes of each 0.

    No prediction has more true digits than that, and the audit log compresses to a fifth less without them.

    >>> shortened(np.array([0.25, 1 / 3])).tolist()
    [0.25, 0.33333325386047363]
    """
    bits = numbers.view(np.uint64)
    bits += _HALF
    bits &= _FIRST_FOUR_BYTES
    return numbers


def cells(table: NDArray[Any], columns: Integers) -> Integers:
    """For `take`: where one column of each row lies in a table, read flat. That is faster than a pair of indices.

    >>> table = np.array([[1, 2, 3], [4, 5, 6]])
    >>> table.take(cells(table, np.array([2, 0]))).tolist()
    [3, 4]
    """
    return np.arange(0, table.size, table.shape[1]) + columns

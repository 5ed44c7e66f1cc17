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

"""Past requests and their outcomes, from files as people have them."""

from signalbox.history.layout import Layout
from signalbox.history.reading import read_history

__all__ = ["Layout", "read_history"]

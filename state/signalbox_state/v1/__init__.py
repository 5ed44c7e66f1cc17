"""Format version 1, which is read and never written. Only `signalbox_state.packing` knows of this package."""

from signalbox_state.v1.lessons import condensed
from signalbox_state.v1.upgrade import unpack

__all__ = ["condensed", "unpack"]

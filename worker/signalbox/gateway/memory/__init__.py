"""Remembers which model made what, so that a later turn or a grade finds it on any replica and after a restart."""

from signalbox.gateway.memory.makers import Made, Makers

__all__ = ["Made", "Makers"]

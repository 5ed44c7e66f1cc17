"""Reading, writing and checking audit logs."""

from signalbox.audit.log import read, read_kafka
from signalbox.audit.writer import Writer

__all__ = ["Writer", "read", "read_kafka"]

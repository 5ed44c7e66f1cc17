"""Reading, writing and checking audit logs."""

from signalbox.audit.log import Writer, read, read_kafka

__all__ = ["Writer", "read", "read_kafka"]

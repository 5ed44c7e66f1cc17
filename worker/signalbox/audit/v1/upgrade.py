"""Version 1 records as today's types, and back as they were written."""

from collections import OrderedDict

import msgspec

from signalbox.audit.v1.records import BY_KIND, Record
from signalbox_schemas.records import AuditRecord, Certificate, Charge, Observation

MAX_RESERVATIONS = 200_000
"""How many requests may wait for their cost. It bounds the memory of a reader, and is twice the default window."""


def as_written(record: AuditRecord) -> Record:
    """The record without the fields that later versions added, so that it encodes to the bytes that were hashed."""
    return msgspec.convert(record, BY_KIND[record.__struct_config__.tag], from_attributes=True)


class Charges:
    """Version 1 logged no charges, so each signal that reports a cost is given the one that it implies."""

    def __init__(self) -> None:
        self._reserved = OrderedDict[str | None, float]()

    def fill_in(self, record: AuditRecord) -> None:
        """It must see the version 1 records of a log in order."""
        if isinstance(record, Certificate) and record.estimate is not None:
            self._reserved[record.request_id] = record.estimate.cost_usd
            if len(self._reserved) > MAX_RESERVATIONS:
                self._reserved.popitem(last=False)
        elif isinstance(record, Observation) and record.signal.cost_usd is not None:
            freed = self._reserved.pop(record.signal.request_id, 0.0)
            record.charge = Charge(tenant=None, billed_usd=record.signal.cost_usd, reserved_usd=0.0 - freed)

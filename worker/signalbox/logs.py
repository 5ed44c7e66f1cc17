"""JSON logs on stderr, the libraries' too."""

import logging
import time

import structlog
from structlog.typing import Processor

QUIET_S = 5.0


class _Throttle(logging.Filter):
    """Let a warning from one place through every few seconds. One broker restart can give thousands."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[object, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = (
            (record.msg.get("event"), record.msg.get("shard"))
            if isinstance(record.msg, dict)
            else (record.pathname, record.lineno)
        )
        if record.levelno >= logging.WARNING and time.monotonic() - self._last.get(place, -QUIET_S) < QUIET_S:
            return False
        self._last[place] = time.monotonic()
        return True


def configure() -> None:
    stamps: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper("iso"),
    ]
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    rendering: list[Processor] = [
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        structlog.processors.format_exc_info,  # A traceback as text: with no locals, it holds no prompt.
        structlog.processors.JSONRenderer(),
    ]
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=rendering, foreign_pre_chain=stamps))
    handler.addFilter(_Throttle())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("signalbox").setLevel(logging.INFO)
    # Faust reports its own idle bookkeeping as warnings, and may quote an event.
    for name in "faust", "mode", "signalbox.worker.driver":
        logging.getLogger(name).setLevel(logging.ERROR)

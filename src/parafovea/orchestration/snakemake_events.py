"""Convert Snakemake's log records into events."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum


class EventType(StrEnum):
    """The values are Snakemake's event names and log levels."""

    JOB_STARTED = "job_info"
    JOB_FINISHED = "job_finished"
    JOB_FAILED = "job_error"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


_JOB_EVENT_TYPES = (EventType.JOB_STARTED, EventType.JOB_FINISHED, EventType.JOB_FAILED)


@dataclass(frozen=True)
class SnakemakeEvent:
    event_type: EventType
    message: str  # for a failed job, the cause that its cluster reports
    job_id: int
    log_paths: list[str]  # the job's own log comes first


def _get_event_type(record: logging.LogRecord) -> EventType:
    event_name = str(getattr(record, "event", None))
    if event_name in _JOB_EVENT_TYPES:
        return EventType(event_name)
    if record.levelno >= logging.ERROR:
        return EventType.ERROR
    return EventType.WARNING if record.levelno >= logging.WARNING else EventType.INFO


class _EventHandler(logging.Handler):
    def __init__(self, callback: Callable[[SnakemakeEvent], None]) -> None:
        super().__init__(logging.INFO)
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        event = SnakemakeEvent(
            event_type=_get_event_type(record),
            message=str(fields.get("rule_msg", record.msg) or ""),
            job_id=fields.get("jobid", fields.get("job_id", -1)),
            log_paths=list(map(str, fields.get("log", []))),
        )
        self._callback(event)


@contextmanager
def subscribe_to_events(callback: Callable[[SnakemakeEvent], None]) -> Iterator[None]:
    """Call `callback` for each event, in the thread that logs it."""
    logger = logging.getLogger("snakemake")  # Snakemake clears the handlers of its child logger
    handler = _EventHandler(callback)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)

"""Progress as log records, which stay readable when many jobs share a terminal."""

import logging
import time
from collections.abc import Iterable, Iterator

log = logging.getLogger(__name__)
LOG_INTERVAL_SECONDS = 15
PROGRESS_ATTRIBUTE = "progress"  # of a log record: the completed fraction of the job


def log_progress(fraction: float, message: str, *arguments: object) -> None:
    """Log `message % arguments`, and attach the job's completed `fraction` (0 to 1)."""
    log.info(message, *arguments, extra={PROGRESS_ATTRIBUTE: fraction})


def track_progress[Item](
    items: Iterable[Item], total_count: int, description: str
) -> Iterator[Item]:
    """Yield `items`, and log the progress every LOG_INTERVAL_SECONDS."""
    start_time = last_log_time = time.monotonic()
    for done_count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_log_time > LOG_INTERVAL_SECONDS:
            last_log_time = now
            remaining_seconds = (now - start_time) * (total_count - done_count) / done_count
            percent = 100 * done_count // total_count
            message = "%s: %d%%, about %.0f s left"
            log_progress(done_count / total_count, message, description, percent, remaining_seconds)

"""A job's text log, and the JSON Lines file beside it with its progress, warnings and errors."""

import json
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from parafovea.progress import PROGRESS_ATTRIBUTE


@dataclass(frozen=True)
class StatusRecord:
    """One line of a job's status file."""

    timestamp: float
    level: int  # as in `logging`
    message: str
    traceback: str = ""
    progress: float = 0.0  # the completed fraction of the job


def _get_status_path(log_path: Path) -> Path:
    return log_path.with_suffix(".jsonl")


def _is_status_update(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING or hasattr(record, PROGRESS_ATTRIBUTE)


class _StatusFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        status = StatusRecord(
            timestamp=record.created,
            level=record.levelno,
            message=record.getMessage().strip(),
            traceback=self.formatException(record.exc_info) if record.exc_info else "",
            progress=getattr(record, PROGRESS_ATTRIBUTE, 0.0),
        )
        return json.dumps(asdict(status))


def create_log_handlers(log_path: Path) -> list[logging.Handler]:
    """Return handlers for the text log at `log_path` and for a new status file."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    status_path = _get_status_path(log_path)
    # Truncated before the text log is created, which JobStatusReader relies on.
    status_handler = logging.FileHandler(status_path, "w", encoding="utf-8")
    status_handler.setFormatter(_StatusFormatter())
    status_handler.addFilter(_is_status_update)
    text_handler = logging.FileHandler(log_path, encoding="utf-8")
    text_handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return [text_handler, status_handler]


class JobStatusReader:
    """Reads a running job's status file incrementally."""

    def __init__(self, log_path: Path) -> None:
        self._log_path = log_path
        self._reset_state(b"")

    def _reset_state(self, first_line: bytes) -> None:
        self._first_line = first_line  # identifies the attempt, by its timestamp
        self._offset = 0
        self.progress = 0.0
        self.last_error: StatusRecord | None = None

    def _read_new_lines(self) -> list[bytes]:
        try:
            # Snakemake deletes only the text log before a job, so without it the status is stale.
            self._log_path.stat()
            with _get_status_path(self._log_path).open("rb") as file:
                if (first_line := file.readline()) != self._first_line:
                    self._reset_state(first_line)
                file.seek(self._offset)
                lines = [line for line in file if line.endswith(b"\n")]
        except OSError:
            self._reset_state(b"")
            return []
        self._offset += sum(map(len, lines))
        return lines

    def read_updates(self) -> list[str]:
        """Update `progress` and `last_error`, and return the new warnings."""
        warnings = []
        for line in self._read_new_lines():
            with suppress(ValueError):  # a full disk can truncate a line
                record = StatusRecord(**json.loads(line))
                self.progress = max(self.progress, record.progress)
                if record.level >= logging.ERROR:
                    self.last_error = record
                elif record.level >= logging.WARNING:
                    warnings.append(record.message)
        return warnings

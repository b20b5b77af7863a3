"""The saved state from which interrupted training resumes."""

import logging
import time
from pathlib import Path
from typing import Any

import torch

from parafovea.io.files import write_atomically

log = logging.getLogger(__name__)
WORK_TO_SAVE_RATIO = 20  # minimum ratio of training time to saving time


class ResumeFile:
    """Stores tensors and plain values, and returns them only if `settings` is unchanged."""

    def __init__(self, path: Path, settings: str) -> None:
        self.path = path
        self.settings = settings
        self._next_save_time = 0.0

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        state: dict[str, Any] = torch.load(self.path, map_location="cpu", weights_only=True)
        if state.pop("settings") != self.settings:
            log.warning("%s was saved with other settings; restarting training", self.path)
            return None
        return state

    def is_due(self) -> bool:
        """Return whether enough time has passed since the last save; see WORK_TO_SAVE_RATIO."""
        return time.monotonic() >= self._next_save_time

    def save(self, state: dict[str, Any]) -> None:
        start_time = time.monotonic()
        with write_atomically(self.path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(state | {"settings": self.settings}, file)
        self._next_save_time = start_time + (1 + WORK_TO_SAVE_RATIO) * (
            time.monotonic() - start_time
        )

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

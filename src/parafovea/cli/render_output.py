"""The terminal output of `parafovea render`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from tqdm import tqdm

from parafovea.errors import ParafoveaError, format_bullet_list
from parafovea.stimuli.batch import MAGNIFICATION_WARNING_THRESHOLD, BatchResult

log = logging.getLogger(__name__)


@contextmanager
def show_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that draws a progress bar from the processed and total file counts."""
    with tqdm(unit="file") as progress_bar:

        def report_progress(done_count: int, total_count: int) -> None:
            progress_bar.total = total_count
            progress_bar.update(done_count - progress_bar.n)

        yield report_progress


def print_result(result: BatchResult, output_directory: Path, warn_of_cropping: bool) -> None:
    """Print the warnings and the file counts, or raise ParafoveaError if any file failed."""
    _log_warning(
        f"These sources were enlarged more than {MAGNIFICATION_WARNING_THRESHOLD} times, so their "
        "stimuli lack fine detail, at the fixation too",
        [f"{path}: {factor:.1f} times" for path, factor in result.magnified_sources.items()],
    )
    _log_warning(
        "These sources have several frames, of which only the first was rendered",
        list(map(str, result.multi_frame_sources)),
    )
    if warn_of_cropping:
        _log_warning(
            "These sources were cropped to fill --size. If observers saw them whole, add --fit pad",
            list(map(str, result.cropped_sources)),
        )
    _log_warning(
        "These files were modified after rendering. They are kept, and marked as modified in the "
        "manifest. To render one again, move or delete it",
        result.modified_files,
    )
    noun = "file" if result.written_count == 1 else "files"
    summary = f"Wrote {result.written_count} {noun} to {output_directory}"
    if result.errors:
        raise ParafoveaError(f"{summary}, but not these:{format_bullet_list(result.errors)}")
    if existing_count := result.cached_count + len(result.modified_files):
        summary += f"; {existing_count} were there already"
    typer.echo(summary)


def _log_warning(message: str, items: list[str]) -> None:
    if items:
        log.warning("%s:%s", message, format_bullet_list(items, max_count=3))

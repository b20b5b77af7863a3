"""An output directory and its manifest.csv. A file's row is written before the file appears."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file, write_atomically
from parafovea.io.locks import lock_beside
from parafovea.io.tables import append_csv, read_csv, write_csv
from parafovea.stimuli.manifest_migration import RENAMED_COLUMNS, migrate_row

ManifestRow = dict[str, Any]
REQUIRED_COLUMNS = (  # every format has these
    *("file", "source", "source_sha256", "kind", "width", "height", "fixation_x", "fixation_y"),
    *("scale", "seed", "field_of_view", "codec", "codec_sha256", "runtime", "parafovea_version"),
)
COLUMNS = (
    *REQUIRED_COLUMNS,
    *("ppd", "fit", "source_x", "source_y", "gaze_x", "gaze_y", "gaze_units", "gaze_origin"),
    *("same_noise", "settings", "matched_to", "metric", "fitted", "target", "matched"),
    *("revisions", "recipe", "plugin_files", "sha256", "modified"),
)
ARCHIVE_DIRECTORY = "earlier"


class FileState(Enum):
    MISSING = auto()  # or empty
    INTACT = auto()
    MODIFIED = auto()  # its checksum differs from its row's, or it has no row
    UNVERIFIABLE = auto()  # its row has no checksum, as in format 1


class ModifiedFileError(ParafoveaError):
    """Writing a stimulus would overwrite a file that the user edited or added."""

    def __init__(self) -> None:
        super().__init__(
            "the existing file was modified after rendering, and is kept. To render with the "
            "current settings, move or delete it, or choose another --out."
        )


class Manifest:
    """The rows of `path`, by file name relative to its directory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = path.parent
        self.rows: dict[str, ManifestRow] = {}
        self._user_columns: list[str] = []
        self._can_append = False
        if not path.exists():
            return
        self._user_columns = _read_user_columns(path)
        for row in map(migrate_row, read_csv(path, missing="")):
            # A killed run may leave a truncated row, or a second row whose file was not written.
            if not row["parafovea_version"]:
                continue
            if row["file"] not in self.rows or self._verify(row["file"], row) == FileState.INTACT:
                self.rows[row["file"]] = row

    def check_file(self, name: str) -> FileState:
        """Compare the file with its row's checksum, and update the row's `modified` flag."""
        row = self.rows.get(name)
        state = self._verify(name, row)
        if row:
            row["modified"] = "true" if state == FileState.MODIFIED else ""
        return state

    def add_stimulus(self, image: Image.Image, row: ManifestRow) -> None:
        """Save `image` as `row["file"]`, or raise ModifiedFileError if that would lose an edit."""
        name = row["file"]
        previous_row = self.rows.get(name, {})
        user_cells = {column: previous_row.get(column, "") for column in self._user_columns}
        with write_atomically(self.directory / name) as temporary_path:
            image.save(temporary_path, "PNG", compress_level=1)
            row = user_cells | row | {"sha256": hash_file(temporary_path)}
            state = self.check_file(name)  # the file may have changed during rendering
            if state == FileState.MODIFIED:
                raise ModifiedFileError
            if state != FileState.MISSING:
                self._archive_if_outdated(name, row["revisions"], row["sha256"])
            self._append_row(row)
        self.rows[name] = row

    def remove_stimulus(self, name: str, revisions: str) -> None:
        """Delete or archive the file, and drop its row. A modified file is kept."""
        state = self.check_file(name)
        if name not in self.rows or state == FileState.MODIFIED:
            return
        if state != FileState.MISSING:
            self._archive_if_outdated(name, revisions)
        (self.directory / name).unlink(missing_ok=True)
        del self.rows[name]
        self.save()

    def save(self) -> None:
        """Rewrite the manifest with one row per file."""
        columns = [*COLUMNS, *self._user_columns]
        write_csv(self.path, columns, map(self._list_cells, self.rows.values()))
        self._can_append = True

    def _verify(self, name: str, row: ManifestRow | None) -> FileState:
        path = self.directory / name
        if not path.exists(follow_symlinks=False):
            return FileState.MISSING
        if row is None or not path.is_file():
            return FileState.MODIFIED
        if path.stat().st_size == 0:
            return FileState.MISSING
        if not row.get("sha256"):
            return FileState.UNVERIFIABLE
        return FileState.INTACT if hash_file(path) == row["sha256"] else FileState.MODIFIED

    def _archive_if_outdated(self, name: str, revisions: str, new_sha256: str = "") -> None:
        """Move away a file that this release cannot reproduce, since observers may have seen it."""
        row = self.rows[name]
        if row.get("sha256") and not _has_other_revisions(row, revisions):
            return
        path = self.directory / name
        sha256 = hash_file(path)
        if sha256 == new_sha256:
            return
        archive_name = PurePosixPath(ARCHIVE_DIRECTORY, name)
        while True:
            archive_name = archive_name.with_stem(f"{archive_name.stem}-{sha256[:8]}")
            archive_path = self.directory / archive_name
            if not archive_path.exists(follow_symlinks=False):
                break
        archived_row = row | {"file": str(archive_name)}
        self._append_row(archived_row)
        archive_path.parent.mkdir(parents=True, exist_ok=True)
        path.replace(archive_path)
        self.rows[str(archive_name)] = archived_row

    def _list_cells(self, row: ManifestRow) -> list[Any]:
        return [row.get(column, "") for column in (*COLUMNS, *self._user_columns)]

    def _append_row(self, row: ManifestRow) -> None:
        if not self._can_append:  # the header may be of an earlier format
            self.save()
        append_csv(self.path, self._list_cells(row))


def _read_user_columns(path: Path) -> list[str]:
    with path.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
        header = next(csv.reader(file), [])
    if not set(header) >= set(REQUIRED_COLUMNS):
        raise ParafoveaError(
            f"{path} is not from `parafovea render`, or was saved with other columns or "
            "separators. Choose another --out."
        )
    own_columns = {*COLUMNS, *RENAMED_COLUMNS}
    return [column for column in dict.fromkeys(header) if column not in own_columns]


def _has_other_revisions(row: ManifestRow, revisions: str) -> bool:
    if not row.get("revisions"):
        return True
    stored = json.loads(row["revisions"])
    current = json.loads(revisions)
    return any(stored[name] != current[name] for name in stored.keys() & current.keys())


@contextmanager
def open_manifest(output_directory: Path) -> Iterator[Manifest]:
    """Lock `output_directory` and yield its manifest, which is saved on exit."""
    path = output_directory / "manifest.csv"
    with lock_beside(path, f"Another `parafovea render` is writing to {output_directory}."):
        manifest = Manifest(path)
        try:
            yield manifest
        finally:
            if manifest.rows:
                manifest.save()

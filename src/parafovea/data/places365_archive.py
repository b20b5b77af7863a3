"""Extract selected classes from a Places365 tar."""

import shutil
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from tqdm import tqdm

from parafovea.data import places365
from parafovea.errors import ParafoveaError
from parafovea.io.locks import lock_beside

# More zeros than this at the end are preallocated by an incomplete download.
_MAX_PADDING_BYTES = 2 << 20


def extract_archive(tar: Path, classes: Sequence[str], target: Path) -> None:
    """Replace `target` with `<class>/<file>` for the training images of `classes`, atomically."""
    classes = places365.check_classes(classes)
    target = target.resolve()
    if tar.resolve().is_relative_to(target):
        raise ParafoveaError(f"Unpacking replaces {target}, so it must not hold {tar}.")
    try:
        with _write_directory_atomically(target) as temporary_directory:
            _extract_classes(tar, classes, temporary_directory)
            if missing := [name for name in classes if not (temporary_directory / name).is_dir()]:
                raise places365.build_missing_classes_error(tar, missing)
    except tarfile.TarError as error:
        raise ParafoveaError(
            f"{tar} is cut short, damaged or not an uncompressed tar ({error}). "
            "Copy or download it again."
        ) from error
    except OSError as error:
        raise ParafoveaError(f"Could not unpack {tar} into {target}: {error}") from error


def _extract_classes(tar: Path, classes: list[str], temporary_directory: Path) -> None:
    labels_by_suffix = {("train", name): name for name in classes} | {
        (layout, *places365.get_lettered_directory(name).split("/")): name
        for layout in places365.LETTERED_LAYOUTS
        for name in classes
    }
    first_root = None
    for archive, member in _iterate_members(tar):
        path = PurePosixPath(member.name)
        if path.is_absolute() or ".." in path.parts:
            raise ParafoveaError(f"{tar} holds {member.name!r}, a path that leads outside it.")
        directory = path.parts[:-1]
        # Only the suffix must match: a user's own tar may have directories above the layout.
        suffixes = (directory[-length:] for length in (2, 3, 4))
        suffix = next(filter(labels_by_suffix.__contains__, suffixes), None)
        if suffix is None or member.isdir():
            continue
        if not member.isreg():  # skipping it would give other images than the unpacked copy has
            raise ParafoveaError(
                f"{member.name!r} in {tar} is a link or a special file, not an image. "
                "If you trust the archive, unpack it with tar and use the directory."
            )
        root = directory[: 1 - len(suffix)]
        first_root = first_root or root
        file = temporary_directory / labels_by_suffix[suffix] / path.name
        if root != first_root or file.exists():
            raise ParafoveaError(
                f"{tar} holds more than one copy of the images (at {member.name!r}). "
                "Unpack it with tar and use the directory of one copy."
            )
        file.parent.mkdir(exist_ok=True)
        source = archive.extractfile(member)
        assert source is not None
        with source, file.open("xb") as destination:
            shutil.copyfileobj(source, destination)


def _iterate_members(tar: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Yield each member, seeking past any data that the caller does not read."""
    size = tar.stat().st_size
    with (
        # The default buffer is the file system's block, which on a cluster spans many images.
        tar.open("rb", buffering=4096) as file,
        tarfile.open(fileobj=file, mode="r:") as archive,
        tqdm(desc="unpacking", total=size, unit="B", unit_scale=True, mininterval=2) as progress,
    ):
        while (member := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]  # caches 1.8 million
            yield archive, member
            progress.update(archive.offset - progress.n)
        _check_end_marker(file, archive.offset)
        progress.update(size - progress.n)


def _check_end_marker(file: BinaryIO, offset: int) -> None:
    """tarfile silently treats a missing, corrupt or zeroed header as the end of the archive."""
    file.seek(offset)
    padding = file.read(_MAX_PADDING_BYTES + 1)
    if any(padding) or not 2 * tarfile.BLOCKSIZE <= len(padding) <= _MAX_PADDING_BYTES:
        raise tarfile.ReadError(f"unexpected end at byte {offset:,}")


@contextmanager
def _write_directory_atomically(target: Path) -> Iterator[Path]:
    """Yield an empty directory that becomes `target` only if the block succeeds."""
    staging_directory = target.with_name(f".{target.name}.partial")
    with lock_beside(target):
        if staging_directory.exists():
            shutil.rmtree(staging_directory)  # left by a killed run
        (staging_directory / "new").mkdir(parents=True)
        try:
            yield staging_directory / "new"
            if target.exists():
                target.rename(staging_directory / "old")  # deleting in place is not atomic
            (staging_directory / "new").rename(target)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

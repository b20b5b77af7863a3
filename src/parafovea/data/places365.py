"""Places365-Standard: its archives, its class names, and the directory of each class.

Standard library only, because the Snakefile imports it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from parafovea.errors import ParafoveaError, format_bullet_list, format_suggestion


@dataclass(frozen=True)
class Archive:
    file_name: str
    size_bytes: int
    md5: str

    @property
    def url(self) -> str:
        return f"https://data.csail.mit.edu/places/places365/{self.file_name}"


ARCHIVES = {
    "large": Archive(
        "train_large_places365standard.tar", 112_598_435_840, "67e186b496a84c929568076ed01a8aa1"
    ),
    "256": Archive(
        "train_256_places365standard.tar", 26_103_685_120, "53ca1c756c3d1e7809517cc47c5561c5"
    ),
    "easyformat": Archive(
        "places365standard_easyformat.tar", 26_686_689_280, "ee2dd54bc5f58a52dbae84bd898f937e"
    ),
}
TERMS = "Places365 is for non-commercial research only, and its images may not be redistributed."
DOWNLOAD_ADVICE = (
    "The Places365 site is often down. Try again later, or set dataset.path to a copy that your "
    "lab holds, unpacked or still a tar."
)

# In the order of Places365's own indices, spelt as in easyformat's directory names.
CLASSES = tuple(
    Path(__file__).with_name("places365_classes.txt").read_text("utf-8").replace("/", "-").split()
)
LETTERED_LAYOUTS = ("data_large", "data_large_standard", "data_256", "data_256_standard")

# Largest resolution first, and within one resolution unpacked before tar.
_COPY_PATHS = (
    *LETTERED_LAYOUTS[:2],
    ARCHIVES["large"].file_name,
    *LETTERED_LAYOUTS[2:],
    "places365_standard/train",
    "train",
    ARCHIVES["256"].file_name,
    ARCHIVES["easyformat"].file_name,
)
# These have the layout of Standard's training images, but contain other images.
_OTHER_SET_PATTERN = re.compile(
    r"(val|validation|test)(_256|_large)?(\.tar)?|.*(365|_)challenge(\.tar)?"
)


def get_lettered_directory(name: str) -> str:
    """Return a class's path in the large and 256 archives, such as `c/church/indoor`."""
    return f"{name[0]}/{name.replace('-', '/')}"


def check_classes(names: Sequence[str]) -> list[str]:
    """Return the canonical spelling of each name, or raise for unknown and repeated names."""
    canonical_names: list[str] = []
    errors = []
    for raw_name in names:
        name = _normalize_class_name(raw_name)
        if name not in CLASSES:
            errors.append(f"{raw_name!r} is not a class.{_suggest_class(name)}")
        elif name in canonical_names:
            errors.append(f"{raw_name!r} repeats {name!r}.")
        canonical_names.append(name)
    if errors:
        raise ParafoveaError(f"Wrong Places365 class names:{format_bullet_list(errors)}")
    return canonical_names


def _normalize_class_name(raw_name: str) -> str:
    parts = raw_name.strip().strip("/").split("/")
    if len(parts) > 1 and parts[0] == parts[1][:1]:
        del parts[0]
    return "-".join(parts)


def _suggest_class(name: str) -> str:
    name = name.lower().replace(" ", "_")
    # By spelling alone, `pub` is nearer to other words than to `pub-indoor`.
    subclasses = [label for label in CLASSES if label.startswith(f"{name}-")]
    if subclasses:
        return f" Did you mean {' or '.join(map(repr, subclasses))}?"
    return format_suggestion(name, CLASSES)


def find_copy(path: Path) -> Path:
    """Return the preferred copy at `path`: a tar, or the parent of letter or class directories."""
    try:
        if not path.exists():
            raise ParafoveaError(f"There is no Places365 copy at {path}: it does not exist.")
        if _OTHER_SET_PATTERN.fullmatch(path.resolve().name):
            raise ParafoveaError(
                f"Going by its name, {path} does not hold the training images of "
                "Places365-Standard, which all three splits are taken from."
            )
        for candidate in (path, *(path / copy for copy in _COPY_PATHS)):
            if _is_copy(candidate):
                return candidate
    except OSError as error:
        raise ParafoveaError(f"Could not read the Places365 copy at {path}: {error}") from error
    raise ParafoveaError(
        f"There is no Places365 copy in {path}. Name one of these, or the directory that holds it:"
        + format_bullet_list(_COPY_PATHS)
    )


def _is_copy(path: Path) -> bool:
    if not path.is_dir():
        return path.is_file()
    # Class directories are not sufficient: easyformat's val/ and other data sets also have them.
    is_train = "train" in (path.name, path.resolve().name)
    return any(
        (path / get_lettered_directory(name)).is_dir() or (is_train and (path / name).is_dir())
        for name in CLASSES
    )


def find_class_directories(root: Path, classes: Sequence[str]) -> dict[str, Path]:
    """Return the directory of each class's training images, by canonical name."""
    directories = {}
    missing = []
    for name in check_classes(classes):
        candidates = (root / get_lettered_directory(name), root / name)
        if directory := next(filter(_has_files, candidates), None):
            directories[name] = directory
        else:
            missing.append(name)
    if missing:
        raise build_missing_classes_error(root, missing)
    return directories


def _has_files(directory: Path) -> bool:
    try:
        return directory.is_dir() and any(entry.is_file() for entry in directory.iterdir())
    except OSError as error:
        raise ParafoveaError(f"Could not read {directory}: {error}") from error


def build_missing_classes_error(copy: Path, names: Sequence[str]) -> ParafoveaError:
    return ParafoveaError(
        f"The Places365 copy at {copy} has no training images of:{format_bullet_list(names)}\n"
        "Use a whole copy of Places365-Standard, or choose other classes."
    )

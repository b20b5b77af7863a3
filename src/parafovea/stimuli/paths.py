"""Find the source images of a batch, and assign each a unique stem in the output directory."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from parafovea.data.listing import iterate_image_paths
from parafovea.errors import ParafoveaError


def find_inputs(inputs: Sequence[Path], output_directory: Path) -> dict[Path, Path]:
    """Map each image's absolute path to its path relative to the input that contains it.

    `inputs` are files or directories. `output_directory` is absolute, and is not searched.
    """
    sources: dict[Path, Path] = {}
    for path in map(Path.expanduser, inputs):
        if path.is_file():
            sources.setdefault(path.parent.resolve() / path.name, Path(path.name))
            continue
        if not path.is_dir():
            raise ParafoveaError(f"{path} does not exist.")
        root = path.resolve()
        if root == output_directory:
            raise ParafoveaError(f"--out must not be the input directory {path}.")
        contains_output = output_directory.is_relative_to(root)
        for name in iterate_image_paths(root):
            if not (contains_output and (root / name).is_relative_to(output_directory)):
                sources.setdefault(root / name, Path(name))
    if not sources:
        raise ParafoveaError(f"There are no images in {', '.join(map(str, inputs))}.")
    return sources


def assign_stems(
    sources: Mapping[Path, Path],
    suffixes: Mapping[Path, Sequence[str]],
    output_directory: Path,
    recorded_sources: Mapping[str, str],
) -> dict[Path, str]:
    """Return a stem for each source in `suffixes`, such that no stem + suffix collides.

    The name of an existing file is reused only if `recorded_sources`, which maps file names to
    source paths, has the same source for it.
    """
    input_paths = {source.resolve() for source in sources}
    used_names: set[str] = set()

    def is_available(name: str, source: Path) -> bool:
        path = output_directory / name
        if name.casefold() in used_names or path.resolve() in input_paths:
            return False
        return recorded_sources.get(name) == str(source) or not path.exists(follow_symlinks=False)

    stems = {}
    candidates: dict[str, Iterator[str]] = {}  # shared, so that equal stems take linear time
    for source, source_suffixes in suffixes.items():
        base_stem = sources[source].with_suffix("").as_posix()
        for stem in candidates.setdefault(base_stem, _generate_stems(base_stem)):
            names = [stem + suffix for suffix in source_suffixes]
            if stem.casefold() in used_names:
                continue
            if all(is_available(name, source) for name in names):
                used_names.update(name.casefold() for name in (stem, *names))
                stems[source] = stem
                break
    return stems


def _generate_stems(base_stem: str) -> Iterator[str]:
    yield base_stem
    yield from (f"{base_stem}-{number}" for number in itertools.count(2))

"""Find a plug-in's files without importing it: the Snakefile's Python may lack its libraries."""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file, hash_json
from parafovea.project import PACKAGE

LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
SYSTEM_DIRECTORY_NAMES = {"dev", "etc", "lib", "proc", "run", "sys", "usr", "Library", "System"}


@cache
def _list_runtime_directories() -> tuple[Path, ...]:
    return PACKAGE, Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("platstdlib"))


def is_user_file(path: Path, root: Path) -> bool:
    """Return whether the absolute `path` is not a library's, the system's or a hidden file."""
    if LIBRARY_DIRECTORY_NAMES.intersection(path.parts) or "__pycache__" in path.parts:
        return False
    if any(map(path.is_relative_to, _list_runtime_directories())):
        return False
    # The user's project may itself lie under /usr or in a hidden directory.
    shared_depth = max(
        len(Path(os.path.commonpath([path, base])).parts) for base in (root, Path.cwd())
    )
    if shared_depth <= 2 and SYSTEM_DIRECTORY_NAMES.intersection(path.parts[1:2]):
        return False
    return not any(part.startswith(".") for part in path.parts[shared_depth:])


def normalize_path(path: str | bytes | os.PathLike[str]) -> Path:
    """Return an absolute path without `..`. Symbolic links stay, as their targets may change."""
    return Path(os.path.normpath(Path(os.fsdecode(path)).absolute()))


def _find_module_files(module: str, directories: Iterable[str | Path]) -> list[Path | None]:
    """Return the file of each component of `module`, or [] if it is not found.

    A namespace package has no file, and is None.
    """
    search_path = list(map(str, directories))
    files = []
    for component in module.split("."):
        if not (spec := PathFinder.find_spec(component, search_path)):
            return []
        search_path = list(spec.submodule_search_locations or [])
        files.append(Path(spec.origin) if spec.origin else None)
    return files


def _locate_entry_file(reference: str) -> tuple[Path, Path] | None:
    """Return the plug-in's entry file and the directory that its imports start from."""
    location = reference.rpartition(":")[0]
    if location.endswith(".py"):
        return (Path(location), Path(location).parent) if Path(location).is_file() else None
    files = _find_module_files(location, [Path.cwd(), *sys.path])
    if not (files and (entry := files[-1])):
        return None
    return entry, entry.parents[location.count(".") + (entry.stem == "__init__")]


def find_root(reference: str) -> Path:
    """Return the directory that the plug-in's imports start from."""
    if entry_and_root := _locate_entry_file(reference):
        return normalize_path(entry_and_root[1])
    return normalize_path(Path(reference.rpartition(":")[0]).parent)


def _parse_source(file: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(file.read_bytes(), file))) if file.suffix == ".py" else []
    except SyntaxError as error:
        raise ParafoveaError(f"{file}, line {error.lineno}: {error.msg}") from error


def _find_imports(file: Path, search_path: list[Path]) -> Iterator[list[Path | None]]:
    """Yield the files of each module that `file` imports from `search_path`."""
    for node in _parse_source(file):
        if isinstance(node, ast.Import):
            yield from (_find_module_files(alias.name, search_path) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            directories = [file.parents[node.level - 1]] if node.level else search_path
            modules = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
            for module in filter(None, [*modules, node.module]):
                yield _find_module_files(module, directories)


def list_source_files(reference: str) -> list[Path]:
    """Return the entry file and the modules beside it that it imports, or [] if it is not found."""
    if not (entry_and_root := _locate_entry_file(reference)):
        return []
    entry, root = entry_and_root
    files = [entry]
    if root.name not in LIBRARY_DIRECTORY_NAMES:
        for file in files:  # grows as imports are found
            for components in _find_imports(file, [root]):
                if components and components[-1] and components[-1] not in files:
                    files.append(components[-1])
    return files


def hash_source(reference: str) -> str | None:
    """Hash the source files. Stored cache keys contain this value, so its definition is fixed."""
    files = list_source_files(reference)
    return hash_json([hash_file(file) for file in files])[:16] if files else None


def _list_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _list_strings(item)


def _list_string_literals(file: Path) -> list[str]:
    """Leave out the `if __name__ == "__main__"` block, which no job runs."""
    nodes = _parse_source(file)
    guards = [
        node for node in nodes if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
    ]
    skipped = {node for guard in guards for node in ast.walk(guard)}
    constants = [
        node.value for node in nodes if isinstance(node, ast.Constant) and node not in skipped
    ]
    return list(filter(None, _list_strings(constants)))


def _list_param_paths(params: Mapping[str, Any], root: Path) -> Iterator[Path]:
    """Yield the existing paths in `params`. A directory around the project is not an input."""
    for text in filter(None, _list_strings(params)):
        path = Path(os.path.expanduser(text))  # noqa: PTH111, Path raises for an unknown user
        if os.path.exists(path):  # noqa: PTH110, false for text that is no valid path
            project = (root, Path.cwd() / "results")
            if not any(base.is_relative_to(normalize_path(path)) for base in project):
                yield path


def find_referenced_files(reference: str, params: Mapping[str, Any]) -> set[Path]:
    """Return the user's files and directories that `params` or the plug-in's source name.

    Compiled libraries such as h5py and safetensors open files without an audit event, so this
    complements `list_loaded_files`. A path that depends on the working directory is relative.
    """
    root = find_root(reference)
    location = reference.rpartition(":")[0]
    packages = [] if location.endswith(".py") else _find_module_files(location, [root])
    modules = list(dict.fromkeys([*list_source_files(reference), *filter(None, packages)]))
    paths = set()
    search_path = [root]
    for module in modules:  # grows as imports are found
        if not is_user_file(normalize_path(module), root):
            continue
        for text in _list_string_literals(module):
            for path in (Path(text), module.parent / text, module.parent.parent / text):
                if os.path.isfile(path):  # noqa: PTH113, false for text that is no valid path
                    paths.add(path)
                    break
                if os.path.isdir(path):  # noqa: PTH112, it may be added to sys.path
                    search_path.append(normalize_path(path))
        for components in _find_imports(module, search_path):
            modules += [file for file in components if file and file not in modules]
    paths = {path for path in {*paths, *modules} if is_user_file(normalize_path(path), root)}
    return paths.union(_list_param_paths(params, root))

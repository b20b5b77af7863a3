"""Import each plug-in with its own modules, from source, and record the files that it opens."""

import builtins
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from parafovea.errors import ParafoveaError, format_suggestion
from parafovea.io.files import hash_json
from parafovea.io.hash_cache import get_file_signature
from parafovea.plugins.discovery import (
    find_referenced_files,
    find_root,
    is_user_file,
    normalize_path,
)
from parafovea.project import PACKAGE

NAMESPACE_KEY = "__parafovea_namespace__"  # in the builtins of a plug-in's modules
_activation_lock = threading.Lock()
_namespaces: dict[str, Namespace] = {}  # by reference


class _SourceLoader(SourceFileLoader):
    """Ignores bytecode caches, which identify a source file only by its size and date."""

    namespace: Namespace

    def get_code(self, fullname: str) -> CodeType:
        self.namespace.record_read(Path(self.path))
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.namespace.builtins
        super().exec_module(module)


class Namespace:
    """One plug-in's modules and `sys.path`. Its import statements run with both activated."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.search_path = [str(root), *sys.path]
        self.builtins = vars(builtins) | {"__import__": self._import_module, NAMESPACE_KEY: self}
        self.modules: dict[str, ModuleType] = {}
        self.read_paths: dict[Path, list[int]] = {}  # with each file's signature at that time
        self.written_paths: set[Path] = set()
        self.was_called = False
        self._module_names: set[str] = set()
        self._activation_count = 0
        self._activation = ExitStack()

    def record_read(self, path: Path) -> None:
        if path in self.read_paths or not is_user_file(normalize_path(path), self.root):
            return
        if path.is_file():
            self.read_paths[path] = get_file_signature(path)

    def list_changed_files(self) -> list[Path]:
        """Return the files that something other than the plug-in changed after it read them."""
        return [
            path
            for path, signature in self.read_paths.items()
            if signature != get_file_signature(path)
            and normalize_path(path) not in self.written_paths
        ]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Implement the meta path finder protocol, claiming only the user's modules."""
        finders = (finder for finder in sys.meta_path if not isinstance(finder, Namespace))
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        if not spec:
            return None
        locations = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
        if not any(is_user_file(normalize_path(str(item)), self.root) for item in locations):
            return None
        return self.claim_module(spec)

    def claim_module(self, spec: ModuleSpec) -> ModuleSpec:
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SourceLoader(spec.name, spec.loader.path)
            spec.loader.namespace = self
        elif spec.has_location:  # an extension module cannot be loaded twice
            self.record_read(Path(str(spec.origin)))
            return spec
        self._module_names.add(spec.name)
        return spec

    def _list_shadowed_modules(self) -> list[str]:
        """Return the user's modules in `sys.modules` that this plug-in has its own version of."""
        names = {name.partition(".")[0] for name in self.modules}
        for name in {path.stem for path in self.root.glob("*")} & sys.modules.keys():
            file = getattr(sys.modules[name], "__file__", None)
            spec = PathFinder.find_spec(name, [str(self.root)])
            if file and spec and spec.origin and is_user_file(normalize_path(file), self.root):
                names.add(name)
        names -= {"__main__"}
        return [name for name in list(sys.modules) if name.partition(".")[0] in names]

    @contextmanager
    def _swap_import_state(self) -> Iterator[None]:
        for namespace in _namespaces.values():
            namespace.hide_modules()
        shadowed = {name: sys.modules.pop(name) for name in self._list_shadowed_modules()}
        sys.modules.update(self.modules)
        outer_path = sys.path
        sys.path = self.search_path
        sys.meta_path.insert(0, self)
        yield
        sys.meta_path.remove(self)
        self.search_path = sys.path
        sys.path = outer_path
        names = self._module_names & sys.modules.keys()
        self.modules = {name: sys.modules[name] for name in names}
        # Its other modules stay in sys.modules, where pickle and torch.compile look for them.
        sys.modules.update(shadowed)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Reentrant, also from the plug-in's threads."""
        with _activation_lock:
            if not self._activation_count:
                self._activation.enter_context(self._swap_import_state())
            self._activation_count += 1
        try:
            yield
        finally:
            with _activation_lock:
                self._activation_count -= 1
                if not self._activation_count:
                    self._activation.close()

    def hide_modules(self) -> None:
        for name, module in self.modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]

    def _import_module(self, *args: Any, **kwargs: Any) -> ModuleType:
        with self.activate():
            return builtins.__import__(*args, **kwargs)


def find_calling_namespace(frame: FrameType | None) -> Namespace | None:
    """Return the plug-in that called `frame`, directly or through a library."""
    while frame and NAMESPACE_KEY not in frame.f_builtins:
        if frame.f_code.co_filename.startswith((f"{PACKAGE}{os.sep}", "<frozen importlib")):
            return None
        frame = frame.f_back
    return frame.f_builtins[NAMESPACE_KEY] if frame else None


def _record_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _namespaces or isinstance(arguments[0], int):
        return
    if namespace := find_calling_namespace(sys._getframe().f_back):
        path = Path(os.fsdecode(arguments[0]))
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            namespace.written_paths.add(normalize_path(path))
        else:
            namespace.record_read(path)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_open)


def _import_plugin(reference: str) -> ModuleType:
    _install_audit_hook()
    importlib.invalidate_caches()
    root = find_root(reference)
    if namespace := _namespaces.get(reference):
        namespace.hide_modules()
    if not namespace or namespace.root != root or namespace.list_changed_files():
        namespace = _namespaces[reference] = Namespace(root)
    location = reference.rpartition(":")[0]
    with namespace.activate():
        if not location.endswith(".py"):
            return importlib.import_module(location)
        spec = importlib.util.spec_from_file_location(f"plugin_{hash_json(location)[:8]}", location)
        assert spec
        module = importlib.util.module_from_spec(namespace.claim_module(spec))
        sys.modules[spec.name] = module
        assert spec.loader
        spec.loader.exec_module(module)
        return module


def load_callable(reference: str) -> Callable[..., Any]:
    """Return the function or class that `reference` names."""
    location, _, name = reference.rpartition(":")
    is_builtin = location.startswith("parafovea.") and not location.endswith(".py")
    module = importlib.import_module(location) if is_builtin else _import_plugin(reference)
    if not callable(function := getattr(module, name, None)):
        raise ParafoveaError(
            f"{location} has no function {name!r}.{format_suggestion(name, dir(module))}"
        )
    return function


@contextmanager
def activate_plugin(reference: str) -> Iterator[None]:
    """Wrap each call of a plug-in, so that libraries such as `pickle` find its modules."""
    if namespace := _namespaces.get(reference):
        namespace.was_called = True
    with namespace.activate() if namespace else nullcontext():
        yield


def unload_all() -> None:
    """Discard every plug-in's modules and the record of its files."""
    while _namespaces:
        _namespaces.popitem()[1].hide_modules()


def list_loaded_files(reference: str, params: Mapping[str, Any]) -> set[Path]:
    """Return the user's files that the plug-in has read or names, except those that it wrote.

    The result may contain directories. A path that depends on the working directory is relative.
    """
    if not (namespace := _namespaces.get(reference)):
        return set()
    if changed := [path for path in namespace.list_changed_files() if path.exists()]:
        raise ParafoveaError(f"{changed[0]} changed while {reference} was using it. Run it again.")
    paths = set(namespace.read_paths)
    if namespace.was_called:  # or else it is not known which of these it writes
        paths |= find_referenced_files(reference, params)
    outputs = namespace.written_paths.union(*(path.parents for path in namespace.written_paths))
    return {path for path in paths if path.exists() and normalize_path(path) not in outputs}

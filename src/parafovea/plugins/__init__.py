"""Find and load `module:name` and `path/to/file.py:name`, for built-in parts and users' alike."""

from parafovea.plugins.discovery import (
    find_referenced_files,
    find_root,
    hash_source,
    list_source_files,
)
from parafovea.plugins.isolation import (
    activate_plugin,
    list_loaded_files,
    load_callable,
    unload_all,
)
from parafovea.plugins.references import format_call, get_short_name, is_plugin

__all__ = [
    "activate_plugin",
    "find_referenced_files",
    "find_root",
    "format_call",
    "get_short_name",
    "hash_source",
    "is_plugin",
    "list_loaded_files",
    "list_source_files",
    "load_callable",
    "unload_all",
]

"""Read study files as they were typed: `010` and `no` stay strings until a setting reads them."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from parafovea.errors import ParafoveaError
from parafovea.field_schemas import Unquoted
from parafovea.schema import SettingsError

MAX_NESTING = 20
MAX_VALUES = 200_000
_SYNTAX_HINTS = {
    "\t": "YAML does not allow tabs here. Replace them with spaces.",
    "\xa0": "This line or the one above has a no-break space. Replace it with a plain space.",
    "```": "Delete the lines that start with ```.",
}


class _VerbatimLoader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        # Before construction, which expands merge keys (<<) and their aliases.
        _check_tree_size(node, _list_child_nodes)
        return super().construct_document(node)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                problem = "a key must be a name, not a list or a mapping"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            if key.value in seen_keys:  # of two equal keys, YAML silently keeps the last
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            seen_keys.add(key.value)
        return node


for _tag in ("bool", "int", "float", "timestamp"):
    _VerbatimLoader.add_constructor(
        f"tag:yaml.org,2002:{_tag}", lambda _, node: Unquoted(node.value)
    )


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
        config = json.loads(text) if path.suffix == ".json" else yaml.load(text, _VerbatimLoader)
    except OSError as error:
        raise ParafoveaError(f"Could not read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ParafoveaError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise ParafoveaError(f"{path}, line {error.lineno}: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = error.problem
        if "double-quoted" in (error.context or "") and "escape" in str(cause):
            cause = "a backslash in double quotes starts an escape. Use single quotes or slashes."
        elif hint := _find_syntax_hint(text.splitlines()[max(line - 2, 0) : line]):
            cause = f"{cause}. {hint}"
        raise ParafoveaError(f"{path}, line {line}: {cause}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ParafoveaError(f"{path} is not a YAML file that can be read: {error}") from None
    config = config or {}
    if not isinstance(config, dict):
        raise ParafoveaError(f"{path} must hold lines of the form `key: value`.")
    check_size(config)
    return config


def _find_syntax_hint(lines: list[str]) -> str | None:
    text = "".join(lines)
    return next((hint for mistake, hint in _SYNTAX_HINTS.items() if mistake in text), None)


def check_size(value: Any) -> None:
    """Limit the size and depth of `value`: YAML aliases can expand a short file without bound."""
    _check_tree_size(value, _list_child_values)


def _list_child_values(value: Any) -> Collection[Any]:
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list) else ()


def _list_child_nodes(node: yaml.Node) -> Collection[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else ()


def _check_tree_size(root: Any, list_children: Callable[[Any], Collection[Any]]) -> None:
    stack = [(root, 1)]
    value_count = 0
    while stack:
        parent, depth = stack.pop()
        children = list_children(parent)
        value_count += len(children)
        if value_count > MAX_VALUES or depth > MAX_NESTING:
            raise SettingsError(
                ("", f"they hold over {MAX_VALUES:,} values, or nest over {MAX_NESTING} deep")
            )
        stack.extend((child, depth + 1) for child in children)


def merge_configs(
    base: Mapping[str, Any], overrides: Mapping[str, Any], replaced_keys: Sequence[str] = ()
) -> dict[str, Any]:
    """Merge nested mappings recursively, except under the top-level `replaced_keys`."""
    result = dict(base)
    for key, value in overrides.items():
        are_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = (
            merge_configs(base[key], value) if are_mappings and key not in replaced_keys else value
        )
    return result

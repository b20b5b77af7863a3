"""Settings are frozen dataclasses. Only a field declares its type, its default and its limits.

`parse_settings` validates a user's config with pydantic. `to_config` writes the result back as
plain data, and `build_cache_key` returns the part of it that belongs in a cache key.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, Field, field, fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypedDict, Union, Unpack, get_args, get_origin

from pydantic_core import SchemaValidator, ValidationError

from parafovea.errors import ParafoveaError, format_bullet_list
from parafovea.field_schemas import build_schema

Params = Mapping[str, Any]  # keyword arguments for a user's code
PathType = Literal["code", "file", "images", "location"]


class FieldOptions(TypedDict, total=False):
    ge: float
    gt: float
    le: float
    lt: float
    allow_inf: bool
    min_length: int  # of a list or a mapping
    max_length: int
    unique: bool  # whether a list's items must differ; true by default
    path_type: PathType  # all but a "location" enter a cache key by their content
    in_cache_key: Literal["always", "never"]  # by default, unless the value is the default


def setting(default: Any = MISSING, **options: Unpack[FieldOptions]) -> Any:
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=options)
    return field(default=default, metadata=options)


class SettingsError(ParafoveaError):
    """`errors` holds pairs of a dotted key path and a message."""

    def __init__(self, *errors: tuple[str, str]) -> None:
        self.errors = errors
        lines = (f"{key_path}: {message}" if key_path else message for key_path, message in errors)
        super().__init__(f"The settings are not valid:{format_bullet_list(lines)}")


class ErrorCollector:
    """Collects the errors of several checks, so that all are reported at once."""

    def __init__(self) -> None:
        self.errors: list[tuple[str, str]] = []

    def add_error(self, key_path: str, message: str) -> None:
        self.errors.append((key_path, message))

    def collect_errors(self, prefix: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)`, or record its errors under `prefix` and return None."""
        try:
            return function(*arguments)
        except SettingsError as failure:
            for key_path, message in failure.errors:
                self.add_error(f"{prefix}.{key_path}".strip("."), message)
            return None

    def raise_errors(self) -> None:
        if self.errors:
            raise SettingsError(*self.errors)


def _get_fields(settings_class: Any) -> dict[str, Field[Any]]:
    return {member.name: member for member in fields(settings_class)}


def list_keys(settings_class: type) -> list[str]:
    return list(_get_fields(settings_class))


def is_numeric(settings_class: type, key: str) -> bool:
    """Return whether `key` is a field that holds one number."""
    member = _get_fields(settings_class).get(key)
    annotation = member and member.type
    types = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    return int in types or float in types


@cache
def _build_validator(settings_class: Any, key: str | None) -> SchemaValidator:
    if key is None:
        return SchemaValidator(build_schema(settings_class, {}))
    member = _get_fields(settings_class)[key]
    return SchemaValidator(build_schema(member.type, member.metadata))


def _run_validator(settings_class: type, key: str | None, value: Any, owner: str = "") -> Any:
    try:
        return _build_validator(settings_class, key).validate_python(value, context=owner)
    except ValidationError as failure:
        prefix = (key,) if key else ()
        errors = [
            (".".join(map(str, (*prefix, *error["loc"]))), error["msg"])
            for error in failure.errors()
        ]
    raise SettingsError(*errors)


def parse_settings[T](settings_class: type[T], raw_config: Any, owner: str = "") -> T:
    """Validate `raw_config`. `owner` names the class in errors on missing and inapplicable keys."""
    return _run_validator(settings_class, None, raw_config, owner)


def parse_field(settings_class: type, key: str, value: Any) -> Any:
    """Validate one field, for a value that determines how the others are read."""
    return _run_validator(settings_class, key, value)


def to_config(value: Any) -> Any:
    """Convert settings to plain data, from which `parse_settings` returns equal settings."""
    if hasattr(value, "to_config"):
        return value.to_config()
    if is_dataclass(value):
        return {key: to_config(getattr(value, key)) for key in _get_fields(type(value))}
    if isinstance(value, Mapping):
        return {key: to_config(item) for key, item in value.items()}
    return [to_config(item) for item in value] if isinstance(value, list | tuple) else value


def _iterate_paths(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif value:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_paths(item)


def iterate_input_paths(settings: Any) -> Iterator[tuple[str, PathType, str]]:
    """Yield the key, the path type and the path of every input whose content is fingerprinted."""
    for key, member in _get_fields(type(settings)).items():
        path_type = member.metadata.get("path_type")
        if path_type and path_type != "location":
            for path in _iterate_paths(getattr(settings, key)):
                if path_type != "code" or ":" in path:
                    yield key, path_type, path


def _replace_paths(value: Any, content_hashes: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replace_paths(item, content_hashes) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_paths(item, content_hashes) for item in value]
    return content_hashes.get(value, value)


def build_cache_key(settings: Any, content_hashes: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields that enter a cache key, with each path replaced by its content hash.

    A field at its default is omitted, so adding a field does not change stored cache keys.
    """
    cache_key = {}
    for key, member in _get_fields(type(settings)).items():
        value = getattr(settings, key)
        default = member.default if member.default_factory is MISSING else member.default_factory()
        policy = member.metadata.get("in_cache_key")
        if policy == "always" or (policy != "never" and value != default):
            cache_key[key] = to_config(value)
            if "path_type" in member.metadata:
                cache_key[key] = _replace_paths(cache_key[key], content_hashes)
    return cache_key

"""Serialise a dataclass under fixed keys, so that renaming a field changes no stored file."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

_METADATA_KEY = "stored_as"


def stored_as(key: str) -> dict[str, str]:
    """Return the `metadata` for a dataclass field whose serialised key is `key`."""
    return {_METADATA_KEY: key}


def _map_keys_to_fields(record_type: Any) -> dict[str, str]:
    return {
        field.metadata.get(_METADATA_KEY, field.name): field.name for field in fields(record_type)
    }


def to_stored_dict(record: Any) -> dict[str, Any]:
    """Return the fields of `record` by serialised key. A dataclass in a field becomes a dict."""
    values = {key: getattr(record, name) for key, name in _map_keys_to_fields(record).items()}
    return {
        key: to_stored_dict(value) if is_dataclass(value) else value
        for key, value in values.items()
    }


def from_stored_dict[T](record_type: type[T], values: Mapping[str, Any]) -> T:
    """Invert `to_stored_dict` for one level. Raise TypeError if a key is missing or unknown."""
    field_names = _map_keys_to_fields(record_type)
    return record_type(**{field_names.get(key, key): values[key] for key in values})

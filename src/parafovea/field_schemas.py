"""Convert a settings field's annotation to a pydantic schema, with YAML's coercions.

This uses pydantic's core API: every job reads settings, and `TypeAdapter` imports far more slowly.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic_core import (
    CoreSchema,
    ErrorDetails,
    PydanticCustomError,
    SchemaValidator,
    ValidationError,
)
from pydantic_core import core_schema as core

from parafovea.errors import format_choice_error, format_suggestion

_INTEGER = re.compile(r"[+-]?\d+(_\d+)*")
_NUMBER = re.compile(r"[+-]?((\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d+)?|\.?inf)", re.IGNORECASE)
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER_OPTIONS = ("ge", "gt", "le", "lt")
_LENGTH_OPTIONS = ("min_length", "max_length")
_FORMATTED = "setting"  # the type of an error whose message is final
# By pydantic's error type. The placeholders are `setting`'s options and the rejected value.
_MESSAGES = {
    "bool_type": "{value} is not true or false",
    "int_type": "{value} is not a number",
    "float_type": "{value} is not a number",
    "int_from_float": "{value} is not a whole number",
    "finite_number": "{value} is not finite",
    "greater_than_equal": "{value} is less than {ge}",
    "greater_than": "{value} is not above {gt}",
    "less_than_equal": "{value} is more than {le}",
    "less_than": "{value} is not below {lt}",
    "string_type": "{value} is not {text_type}",
    "dict_type": "{value} is not a mapping of keys to values",
    "too_short": "needs at least {min_length} entries, and has {length}",
    "too_long": "may have at most {max_length:,} entries, and has {length:,}",
    "value_error": "lists a value twice",
}


class Unquoted(str):
    """A plain YAML scalar, as typed. The type of the field that receives it decides its meaning."""


def to_absolute_path(text: str) -> str:
    return str(Path(text).expanduser().absolute())


def _coerce_number(value: Any, number_type: type = float) -> int | float | None:
    """Return None, which pydantic rejects, for a boolean, NaN or any other non-number."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        is_integer = _INTEGER.fullmatch(value)
        value = int(value) if is_integer else float(value.lower().replace(".inf", "inf"))
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        return None
    return int(value) if number_type is int and value.is_integer() else value


def _coerce_text(value: Any, path_type: str | None) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int | Path):
        return None
    if not path_type:
        return str(value)
    if path_type != "code":
        return to_absolute_path(str(value)) if value != "" else None
    file, _, name = str(value).rpartition(":")
    return f"{to_absolute_path(file)}:{name}" if file.endswith(".py") else str(value) or None


def _coerce_mapping(value: Any) -> Any:
    if value is None:  # a key whose entries are all commented out
        return {}
    return {str(key): item for key, item in value.items()} if isinstance(value, Mapping) else value


def _coerce_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _coerce_null(value: Any) -> Any:
    return None if value == "null" else value  # as `--config key=null` arrives


def _coerce_untyped(value: Any) -> Any:
    """Text that spells a number or a boolean becomes one, at any depth."""
    if isinstance(value, Mapping):
        return {str(key): _coerce_untyped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_coerce_untyped(item) for item in value]
    if not isinstance(value, str):
        return value if value == value and isinstance(value, int | float | None) else str(value)
    word = value.lower()
    is_unquoted = isinstance(value, Unquoted)
    if word in BOOLEANS and (is_unquoted or word in ("true", "false")):
        return BOOLEANS[word]
    # In quotes, an identifier such as "007" is meant as text.
    is_identifier = _INTEGER.fullmatch(value) and str(int(value)) != value
    if _NUMBER.fullmatch(value) and word != "inf" and (is_unquoted or not is_identifier):
        return _coerce_number(value)
    return str(value)


def _check_unique(items: list[Any]) -> tuple[Any, ...]:
    if len(set(items)) < len(items):
        raise ValueError
    return tuple(items)


def _format_message(
    error: ErrorDetails, value: Any, options: Mapping[str, Any], owner: str | None
) -> str:
    """Describe `error` by the `value` that was typed, where pydantic only has the coerced one."""
    error_type = error["type"]
    if error_type == "literal_error":
        return format_choice_error(value, options["choices"])
    if error_type == "missing":
        return f"must be given with {owner}" if owner else "must be given"
    if error_type == "extra_forbidden":
        problem = f"does not apply to {owner}." if owner else "unknown key."
        return problem + format_suggestion(str(error["loc"][0]), options["choices"])
    template = _MESSAGES.get(error_type, "{value} is not valid")
    if error_type == "greater_than" and error["input"] != options["gt"]:
        template = "{value} is less than {gt}"
    if error_type == "less_than" and error["input"] != options["lt"]:
        template = "{value} is more than {lt}"
    text_type = "a path" if options.get("path_type") else "text"
    if isinstance(value, bool):
        text_type = "text. YAML reads yes, no, on and off so; put the word in quotes"
    is_number = isinstance(value, str) and _NUMBER.fullmatch(value)
    shown = str(value) if is_number else repr(value)[:200]
    return template.format(
        **options,
        value="an empty value" if value is None else shown,
        text_type=text_type,
        length=len(error["input"]) if isinstance(error["input"], Collection) else 0,
    )


def _wrap_schema(
    schema: CoreSchema,
    coerce: Callable[[Any], Any],
    options: Mapping[str, Any],
    length_schema: CoreSchema | None = None,
) -> CoreSchema:
    """Apply `coerce` before `schema`, and replace pydantic's messages with ours.

    `length_schema` runs separately, as pydantic reports either invalid items or an invalid length.
    """
    length_checks = [SchemaValidator(length_schema).validate_python] if length_schema else []
    is_union = schema["type"] == "union"

    def validate(value: Any, handler: Callable[[Any], Any], info: core.ValidationInfo) -> Any:
        coerced = coerce(value)
        errors: list[ErrorDetails] = []
        results = []
        for check in (handler, *length_checks):
            try:
                results.append(check(coerced))
            except ValidationError as failure:
                errors += failure.errors()
        if not errors:
            return results[0]
        if is_union:  # report one branch; by convention the last takes a list
            branch = errors[-1 if isinstance(value, list | tuple) else 0]["loc"][0]
            errors = [error for error in errors if error["loc"][0] == branch]
        elif isinstance(coerced, dict):  # in the order of the file, then the missing keys
            indices: dict[Any, int] = {(key,): index for index, key in enumerate(coerced)}
            errors.sort(key=lambda error: indices.get(error["loc"][:1], len(indices)))
        details: dict[Any, Any] = {}  # both checks may report the same error
        for error in errors:
            message = error["msg"]
            if error["type"] != _FORMATTED:
                message = _format_message(error, value, options, info.context)
            # Only keys are shown: no list index or branch label.
            location = error["loc"][1:] if is_union or isinstance(coerced, list) else error["loc"]
            custom = PydanticCustomError(_FORMATTED, "{text}", {"text": message})
            details[error["loc"], message] = {"type": custom, "loc": location, "input": None}
        raise ValidationError.from_exception_data("settings", list(details.values()))

    return core.with_info_wrap_validator_function(validate, schema)


@cache
def _build_dataclass_schema(settings_class: Any) -> CoreSchema:
    members = {
        field.name: core.typed_dict_field(
            build_schema(field.type, field.metadata),
            required=field.default is field.default_factory is MISSING,
        )
        for field in fields(settings_class)
    }
    schema = _wrap_schema(
        core.typed_dict_schema(members, extra_behavior="forbid"),
        lambda value: _coerce_mapping(_coerce_null(value)),
        {"choices": list(members)},
    )
    return core.no_info_after_validator_function(lambda values: settings_class(**values), schema)


def build_schema(annotation: Any, options: Mapping[str, Any]) -> CoreSchema:
    """Build the schema of a type. `options`, from `setting`, also apply to a container's items."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    bounds = {key: options[key] for key in _NUMBER_OPTIONS if key in options}
    lengths = {key: options[key] for key in _LENGTH_OPTIONS if key in options}
    wrap = partial(_wrap_schema, options=options)
    if isinstance(annotation, type) and is_dataclass(annotation):
        return _build_dataclass_schema(annotation)
    if origin is Union:
        branches = [build_schema(branch, options) for branch in arguments if branch is not NoneType]
        labelled = [(branch, str(index)) for index, branch in enumerate(branches)]
        schema = branches[0]
        if len(branches) > 1:
            schema = wrap(core.union_schema([*labelled], mode="left_to_right"), lambda value: value)
        if NoneType not in arguments:
            return schema
        return core.no_info_before_validator_function(_coerce_null, core.nullable_schema(schema))
    if origin is Literal:
        choices = {str(choice): choice for choice in arguments}
        schema = core.literal_schema(list(arguments))
        return wrap(schema, lambda value: choices.get(str(value)), options={"choices": choices})
    if origin is tuple:
        schema = core.list_schema(build_schema(arguments[0], options))
        finish = _check_unique if options.get("unique", True) else tuple
        schema = core.no_info_after_validator_function(finish, schema)
        return wrap(schema, _coerce_list, length_schema=core.list_schema(**lengths))
    if origin is Mapping:
        schema = core.dict_schema(values_schema=build_schema(arguments[1], options))
        return wrap(schema, _coerce_mapping, length_schema=core.dict_schema(**lengths))
    if annotation is bool:
        return wrap(core.bool_schema(), lambda value: BOOLEANS.get(str(value).lower()))
    if annotation is int:
        return wrap(core.int_schema(**bounds), partial(_coerce_number, number_type=int))
    if annotation is float:
        schema = core.float_schema(allow_inf_nan=options.get("allow_inf", False), **bounds)
        return wrap(schema, _coerce_number)
    if annotation is str:
        return wrap(core.str_schema(), partial(_coerce_text, path_type=options.get("path_type")))
    if annotation is Any:
        return core.no_info_before_validator_function(_coerce_untyped, core.any_schema())
    raise TypeError(f"A setting cannot have the type {annotation}.")

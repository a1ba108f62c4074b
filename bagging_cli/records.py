"""Convert dataclasses to and from the JSON objects of bundles and reports.

Each field declares its key with `Annotated[..., Key("name")]`, so renaming a field changes no
stored or public name.
"""

from collections.abc import Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType
from typing import Any, ClassVar, NamedTuple, get_args, get_origin

lazy import msgspec


class Key(str):
    """The JSON key of a dataclass field."""


class OptionalKey(Key):
    """A JSON key that is written only if its field differs from the default."""


class TaggedUnion:
    """The base class of a tagged union whose variants (direct subclasses) share one flat record.

    The record contains all `record_keys` in order, and the key "type" stores the variant's `type`
    tag. The keys of other variants are serialized with their default values, and are type-checked
    but ignored on deserialization. Each variant must be constructible from its first field alone.
    """

    record_keys: ClassVar[Sequence[str]]


class _RecordField(NamedTuple):
    name: str
    annotation: Any
    nested_class: Any  # the dataclass in `annotation`, or None
    omitted_value: Any  # the default of a field with an `OptionalKey`, or MISSING


@cache
def _get_record_fields(record_class: Any) -> dict[str, _RecordField]:
    """Return the fields of `record_class` by JSON key, in declaration order."""
    record_fields = {}
    for field in fields(record_class):
        annotation, *metadata = get_args(field.type) or [None]
        json_keys = [item for item in metadata if isinstance(item, Key)]
        if not json_keys:
            raise TypeError(f"{record_class.__name__}.{field.name} has no Key annotation")
        nested_class = next(filter(is_dataclass, (annotation, *get_args(annotation))), None)
        omitted_value = field.default if isinstance(json_keys[0], OptionalKey) else MISSING
        record_field = _RecordField(field.name, annotation, nested_class, omitted_value)
        record_fields[str(json_keys[0])] = record_field
    return record_fields


@cache
def _get_variants(union_class: Any) -> dict[str, Any]:
    """Return the variants of a `TaggedUnion` by tag."""
    return {variant.type: variant for variant in union_class.__subclasses__()}


@cache
def _build_default_record(union_class: Any) -> dict[str, Any]:
    """Return the record of a `TaggedUnion` in which every key has its default."""
    record = dict.fromkeys(union_class.record_keys)
    for variant in _get_variants(union_class).values():
        record |= _get_field_values(variant(None))
    return record


def _get_field_values(instance: Any) -> dict[str, Any]:
    record_fields = _get_record_fields(type(instance))  # type: ignore[arg-type]
    return {
        key: getattr(instance, field.name)
        for key, field in record_fields.items()
        if field.omitted_value is MISSING or getattr(instance, field.name) != field.omitted_value
    }


def to_record(instance: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `instance` by JSON key. Values are not converted."""
    if isinstance(instance, TaggedUnion):
        return _build_default_record(type(instance).__base__) | _get_field_values(instance)
    return _get_field_values(instance)


def to_builtins(value: Any) -> Any:
    """Return a copy of `value` in which every dataclass is replaced by its record."""
    value = to_record(value) if is_dataclass(value) else value
    if isinstance(value, dict):
        return {key: to_builtins(item) for key, item in value.items()}
    return list(map(to_builtins, value)) if isinstance(value, list) else value


def from_record(record_class: Any, record: Any) -> Any:
    """Build a `record_class` from the parsed JSON object `record`.

    An unknown key or a value of the wrong type raises ValueError. An absent key takes the field's
    default, and raises TypeError if the field has none. An absent union tag raises KeyError.
    """
    struct = msgspec.convert(record, _build_validator(record_class))
    record_keys = record.keys()
    if issubclass(record_class, TaggedUnion):
        record_class, record_keys = _get_variants(record_class)[struct.type], record_keys - {"type"}
    arguments = {}
    for key, (name, annotation, nested_class, _) in _get_record_fields(record_class).items():
        if key not in record_keys:
            continue
        value = getattr(struct, key)
        if nested_class and get_origin(annotation) is list:
            value = [from_record(nested_class, child_record) for child_record in value]
        elif nested_class and not (value is None and NoneType in get_args(annotation)):
            value = from_record(nested_class, value)
        arguments[name] = value
    return record_class(**arguments)


def from_arrays(record_class: Any, arrays: dict[str, Any]) -> Any:
    """Build a `record_class` from stored `arrays` by key. An unknown key raises KeyError."""
    record_fields = _get_record_fields(record_class)
    return record_class(**{record_fields[key].name: arrays[key] for key in arrays})


@cache
def _build_validator(record_class: Any) -> Any:
    """Return a msgspec struct that checks the keys of a record and the types of its scalars."""
    is_union = issubclass(record_class, TaggedUnion)
    struct_fields = {
        key: (key, Any if nested_class else annotation, None)
        for variant in (_get_variants(record_class).values() if is_union else [record_class])
        for key, (_, annotation, nested_class, _) in _get_record_fields(variant).items()
    }
    struct_name = record_class.__name__
    return msgspec.defstruct(struct_name, struct_fields.values(), forbid_unknown_fields=True)

"""Converts the Arrow types that cannot be used as they are, at any depth."""

import json
from collections.abc import Callable

import pyarrow as pa

from fdstream._base.errors import InputError

_EXTENSION = (b"ARROW:extension:name", b"ARROW:extension:metadata")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with `change` applied to each type inside it that is not nested."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(with_leaves(field.type, change))

    if pa.types.is_struct(kind):
        return pa.struct(list(map(changed, kind)))
    if pa.types.is_map(kind):
        return pa.map_(changed(kind.key_field), changed(kind.item_field), kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(changed(kind.value_field))
    if is_list(kind):
        return pa.list_(changed(kind.value_field), getattr(kind, "list_size", -1))
    return change(kind)


def schema_with_leaves(
    schema: pa.Schema, change: Callable[[pa.DataType], pa.DataType]
) -> pa.Schema:
    fields = [field.with_type(with_leaves(field.type, change)) for field in schema]
    return pa.schema(fields, schema.metadata)


def without_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow cannot filter or take view types, so they become the plain ones."""
    schema = schema_with_leaves(batch.schema, unviewed)
    return batch if schema == batch.schema else batch.cast(schema)


def unviewed(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, unviewed(kind.value_type), kind.ordered)
    if pa.types.is_string_view(kind):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(kind) else kind


def periods_as_times(field: pa.Field, array: pa.Array) -> pa.Array:
    """The start of each pandas period, which Arrow holds as a count. Other columns are kept."""
    if isinstance(field.type, pa.ExtensionType):
        name, details = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    else:  # until pandas has told Arrow of the type
        name, details = map((field.metadata or {}).get, _EXTENSION)
    if name != b"pandas.period":
        return array
    try:
        import pandas as pd
    except ImportError as error:
        raise InputError(f"{field.name} holds pandas periods; install pandas") from error
    counts = array.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
    periods = pd.PeriodIndex.from_ordinals(counts, freq=json.loads(details)["freq"])
    return pa.array(periods.to_timestamp())

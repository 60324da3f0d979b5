"""pandas' periods, which Arrow and Parquet hold as bare counts of months, days or the like."""

import json

import pyarrow as pa

from fdstream._base.errors import InputError

_EXTENSION = (b"ARROW:extension:name", b"ARROW:extension:metadata")


def periods_as_times(field: pa.Field, array: pa.Array) -> pa.Array:
    """The start of each period. Any other column comes back as it is."""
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

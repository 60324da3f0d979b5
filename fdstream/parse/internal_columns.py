"""The internal columns and field metadata that file readers add, for `parse` and the writers."""

JSON_LINE = "__fdstream_json_line__"
"""A column that holds each whole row as its original line of JSON."""

UNREADABLE_LINE = "__fdstream_unreadable_line__"
"""A column with the text of each line that is no row, and null on the other rows."""

REPEATED_FILE = "__fdstream_repeated_file__"
"""A column of nulls on the rows of a file that has been read before, perhaps by another name."""

DECIMAL = b"fdstream.decimal"
"""Field metadata on a column of CSV text: its `decimal`, as `values.to_number` takes it."""

HEADER = b"fdstream.header"
"""Field metadata on a column of CSV text: its header cell, before trimming or renaming."""

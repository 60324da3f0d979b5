"""What a file's name says about it, for deciding whether a directory's reader takes it."""

import re

from fdstream.io.options import format_of, input_format, without_compression

_REJECTED_ENDING = re.compile(r"\.rejected(-labels)?\.jsonl$")
_PARTITION = re.compile(r"_(?!tmp\.)[^=]+=")  # Hive stages files in _tmp.day=1
_ENDING = re.compile(r"(\.[a-z][a-z0-9]*|~)$")
_AUXILIARY = re.compile(
    r"\.(md|rst|html?|pdf|png|jpe?g|svg|py|pyc|ipynb|sh|sql|ya?ml|toml|ini|cfg|avsc|dvc|lock"
    r"|crc|md5|sha\d*|metadata|manifest|fdstate|tmp|done)$|\$folder\$$"
    r"|^(readme|licen[cs]e|notice|makefile|manifest)(-\d\.\d)?(\.txt|\.json)?$"
    r"|^([^.]*manifest|(md5|sha\d+)sums)$",
    re.IGNORECASE,
)
_SPARK_CHECKPOINT = re.compile(r"(^|/)(offsets|commits|sources/\d+)/\d+$")
_UNSUPPORTED = re.compile(r"\.(avro|orc|arrow|feather|tfrecords?|xz|lzo|snappy|deflate|br)$")


def is_hidden(name: str, is_folder: bool) -> bool:
    """Unfinished or bookkeeping, such as _temporary and _SUCCESS. _day=1 is a partition."""
    return name.startswith((".", "_")) and not (is_folder and _PARTITION.match(name))


def any_hidden(steps: list[str]) -> bool:
    """Whether the file that these names lead to is hidden, or in a hidden folder."""
    return any(is_hidden(name, at < len(steps)) for at, name in enumerate(steps, 1))


def is_rejected_rows(name: str) -> bool:
    """Whether it is named as the rejected rows beside an output are: out.csv.rejected.jsonl."""
    ending = _REJECTED_ENDING.search(name)
    return ending is not None and format_of(name[: ending.start()]) is not None


def is_auxiliary(name: str) -> bool:
    """Documents, code, checksums and the like, which hold no rows."""
    return _AUXILIARY.search(name) is not None


def unsupported_ending(name: str) -> str | None:
    """The ending of a format or compression that holds rows and has no reader."""
    found = _UNSUPPORTED.search(without_compression(name))
    return found[0] if found and input_format(name) is None else None


def is_data_without_ending(steps: list[str]) -> bool:
    """Whether it has no ending and is numbered or compressed: 000000_0, app.jsonl.1, rows.gz."""
    if _SPARK_CHECKPOINT.search("/".join(steps)):
        return False
    bare = without_compression(steps[-1])
    return not _ENDING.search(bare) and (bare != steps[-1].lower() or any(map(str.isdigit, bare)))

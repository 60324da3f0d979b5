"""A directory as a live source.

`listing` finds the files, and a `cursor` reads each one's `records`. `history` remembers what was
read, by content, and `matching` finds that in a file that was renamed, copied or rewritten.
`merging` puts the new rows in order of time, and `source` drives it all.
"""

from fdstream.io.watch.source import WatchSource

__all__ = ["WatchSource"]

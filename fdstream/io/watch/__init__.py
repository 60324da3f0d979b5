"""A directory as a live source. Start at `source.py`."""

from fdstream.io.watch.source import WatchSource

__all__ = ["WatchSource"]

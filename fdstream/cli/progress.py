"""One progress bar on standard error, shown only in a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from fdstream.local.options import Progress


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Progress]:
    def start(stage: str, total: int, unit: str) -> Callable[[int], object]:
        bar.unit = unit
        bar.set_description(stage, refresh=False)
        bar.reset(total)
        return lambda amount: bar.update(amount)

    with tqdm(disable=True if quiet else None, leave=False, unit_scale=True) as bar:
        yield start

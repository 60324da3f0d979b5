"""Which columns each stream of rows supplies."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fdstream._base.arrays import Flags, Ints
from fdstream._base.errors import InputError, MissingColumnError
from fdstream.parse.column_paths import has_path, roots_of
from fdstream.parse.events import Events
from fdstream.parse.internal_columns import REPEATED_FILE
from fdstream.parse.negative_labels import NegativeTracker
from fdstream.parse.nested_columns import column_at
from fdstream.parse.output_columns import PROBABILITY
from fdstream.parse.rows import IS_BLANK, IS_MISSING, NO_VALUE, Parsed, needed_columns, parse
from fdstream.parse.time_formats import Batches, infer_time_format
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.id_sample import IdSample

Batch: TypeAlias = pa.RecordBatch | Sequence[Mapping[str, Any]]

_EVENT = frozenset({"scores", "weights", "keys", "segments"})
_LABEL = frozenset({"labels", "label_time"})
_SUGGESTED_DELAY = (
    "If the labels have no time, say how long after its score each is known with --label-delay "
    "(label_delay= in Python); if their time has another name, give it as --label-time"
)
_Rows = TypeVar("_Rows", bound=Parsed)


@dataclass(frozen=True)
class Read(Parsed):
    ids: IdSample = field(default_factory=IdSample)


@dataclass(frozen=True)
class Reader:
    """Parses the rows of the score stream, or of a separate label stream."""

    settings: Settings
    wanted: frozenset[str]
    is_labels: bool = False
    needs_time: bool = True
    tracker: NegativeTracker | None = field(default_factory=NegativeTracker, compare=False)
    """None for rows that were accepted before, and must be again."""
    epoch_columns: set[str] = field(default_factory=set, compare=False)
    optional_time: str | None = None
    """The column in which an undated label may state a time after all."""

    @classmethod
    def of_scores(cls, settings: Settings) -> Self:
        return cls(settings, _EVENT | ({"ids"} if settings.separate_labels else _LABEL))

    @classmethod
    def of_labels(cls, settings: Settings) -> Self:
        if not settings.id:
            return cls(settings, _EVENT | _LABEL, is_labels=True)
        own_time, wanted = settings.label_time or settings.timestamp, frozenset({"labels", "ids"})
        if settings.undated_labels:
            settings = replace(settings, timestamp=None)
            return cls(settings, wanted, is_labels=True, needs_time=False, optional_time=own_time)
        settings = replace(settings, timestamp=own_time, label_time=None, label_delay=None)
        return cls(settings, wanted, is_labels=True)

    @property
    def input(self) -> str:
        return "labels" if self.is_labels else "scores"

    def dead_letter(self, reason: str, **content: Any) -> dict[str, Any]:
        """The record of a rejected `row`, or of a `message` whose bytes are not a row."""
        return {"reason": reason, "input": self.input, **content}

    @property
    def columns(self) -> list[str]:
        return needed_columns(self.settings, self.wanted)

    def with_time_format(self, batches: Batches) -> Self:
        """This reader for bounded input, once the whole of it has shown how times are written."""
        own = self.settings
        if "label_time" not in self.wanted:  # that column is on the other stream
            own = Settings(timestamp=own.timestamp, time_format=own.time_format)
        time_format = infer_time_format(own, batches).time_format
        return replace(self, settings=replace(self.settings, time_format=time_format))

    def with_probabilities(self, present: bool) -> Self:
        """Labels that carry their event may also carry what it was served, for the metrics."""
        is_score = any(PROBABILITY in roots_of(name) for name in self.settings.scores)
        if not present or self.settings.id or is_score:
            return self
        return replace(self, wanted=self.wanted | {"probabilities"})

    def with_optional_time(self, has: Callable[[str], bool]) -> Self:
        """This reader for an input that `has` some columns, and lacks others."""
        if self.optional_time is None or not has(self.optional_time):
            return self
        return replace(self, settings=replace(self.settings, timestamp=self.optional_time))

    @contextmanager
    def suggesting_delay(self) -> Iterator[None]:
        """Adds the remedy to an error which says that joined labels lack their time."""
        try:
            yield
        except MissingColumnError as error:
            if not (
                error.column == self.settings.timestamp and self.is_labels and self.settings.id
            ):
                raise
            raise InputError(f"{error}. {_SUGGESTED_DELAY}") from None

    def read(self, batch: Batch, source_time: Ints | None = None, live: bool = False) -> Read:
        """Live input never raises: a bad row is only rejected."""
        wanted = self.with_probabilities(self.is_labels and _has(batch, PROBABILITY)).wanted
        is_undated = self.is_labels and self.settings.undated_labels
        with self.suggesting_delay():
            found = parse(
                batch,
                replace(self.settings, timestamp=None) if is_undated else self.settings,
                wanted=wanted,
                source_time=source_time,
                strict=not live,
                tracker=self.tracker,
                epoch_columns=self.epoch_columns if self.tracker else None,
                has_label_times=self.is_labels and bool(self.settings.id),
            )
        parsed, events = Read(**vars(found)), found.events
        if events.ids is not None:
            digests = digests_of(events.ids.tolist())
            ids = IdSample.of(events.ids, digests)
            parsed = replace(parsed, events=events.replace(ids=None, digests=digests), ids=ids)
        if self.is_labels and events.labels is not None:
            parsed = reject(parsed, np.isnan(events.labels), f"{self.settings.label}{IS_BLANK}")
        if is_undated:
            parsed = self._as_undated(parsed, batch, live)
        elif live and self.is_labels and self.settings.id:
            no_time = f"{self.settings.timestamp}{IS_MISSING}"
            hints = {no_time: f"{no_time} (see --label-delay)"}
            rejected = [(at, hints.get(why, why)) for at, why in parsed.rejected]
            parsed = replace(parsed, rejected=rejected)
        if isinstance(batch, pa.RecordBatch) and REPEATED_FILE in batch.schema.names:
            parsed = replace(
                parsed, events=parsed.events.uncount(np.ones(len(parsed.events), bool))
            )
        if live and source_time is not None and self.settings.timestamp is not None:
            parsed = self.limited(parsed, source_time)
        return parsed

    def _as_undated(self, parsed: Read, batch: Batch, live: bool) -> Read:
        """With the two times that `streaming.undated` describes."""
        stated, reasons = np.full(len(batch), rules.NEVER), {}
        settings = self.with_optional_time(lambda name: _has(batch, name)).settings
        if settings.timestamp is not None:
            own = parse(batch, settings, wanted=(), strict=False, has_label_times=True)
            stated[slice(None) if own.kept is None else own.kept] = own.events.time
            reasons = {at: why for at, why in own.rejected if not why.endswith(NO_VALUE)}
        events, kept = parsed.events, slice(None) if parsed.kept is None else parsed.kept
        delivered = np.where(live & (events.time > rules.NEVER), events.time, rules.FOREVER)
        parsed = replace(parsed, events=events.replace(time=delivered, label_time=stated[kept]))
        for reason in set(reasons.values()):
            faulty = np.array([reasons.get(at) == reason for at in range(len(batch))])
            parsed = reject(parsed, faulty if parsed.kept is None else faulty[parsed.kept], reason)
        return parsed

    def limited(self, parsed: _Rows, source_time: Ints) -> _Rows:
        """A row far ahead of its source has a wrong time. A score is served as of the source's."""
        limit, events = (
            source_time if parsed.kept is None else source_time[parsed.kept],
            parsed.events,
        )
        ahead = self.arrival(events) > limit + rules.furthest_lead(self.settings)
        if self.is_labels or not ahead.any():
            return reject(parsed, ahead, "its time is far ahead of the source's")
        events = events.uncount(ahead).replace(time=np.where(ahead, limit, events.time))
        return replace(parsed, events=events)

    def arrivals(self, rows: Batch) -> Ints:
        """The `arrival` of each live row, or `NEVER`. Nothing else of the row is read."""
        wanted = self.wanted & _LABEL if self.is_labels and self.settings.label_time else ()
        parsed = parse(rows, self.settings, wanted=wanted, strict=False)
        times = np.full(len(rows), rules.NEVER)
        times[slice(None) if parsed.kept is None else parsed.kept] = self.arrival(parsed.events)
        return times

    def arrival(self, events: Events) -> Ints:
        """The time by which the rows of this stream are ordered."""
        return known_at(events, self.settings) if self.is_labels else events.time


def known_at(events: Events, settings: Settings) -> Ints:
    """When each row's label is known."""
    if events.label_time is not None:
        return events.label_time
    return events.time + settings.delay_us if settings.delay_us else events.time


def reject(parsed: _Rows, faulty: Flags, reason: str) -> _Rows:
    """Move these of the valid rows to the rejected ones."""
    if not faulty.any():
        return parsed
    kept = np.arange(len(faulty)) if parsed.kept is None else parsed.kept
    rejected = parsed.rejected + [(position, reason) for position in kept[faulty].tolist()]
    return replace(
        parsed, events=parsed.events[~faulty], kept=kept[~faulty], rejected=sorted(rejected)
    )


def digests_of(texts: Iterable[str]) -> NDArray[np.uint64]:
    """Eight bytes each. Among a billion pending ids, one label in 18 billion matches falsely."""
    blank, digests = blake2b(digest_size=8), []
    for text in texts:
        hashed = blank.copy()  # a third quicker than making one
        hashed.update(text.encode("utf-8", "surrogatepass"))
        digests.append(hashed.digest())
    return np.frombuffer(b"".join(digests), "<u8")


def _has(batch: Batch, name: str) -> bool:
    if isinstance(batch, pa.RecordBatch):
        return column_at(batch, name) is not None
    return has_path(batch, name)

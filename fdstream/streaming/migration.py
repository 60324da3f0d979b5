"""Making a save ready to continue from: under changed settings, or from format 1."""

from dataclasses import replace

from fdstream.model import Model
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules, wrong_times
from fdstream.streaming.engine import Engine
from fdstream.streaming.join import Join
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.save import WAITING, Save

# Windows with under this share of the usual rows may hold nothing but mistakes.
_THIN = 0.1


def opened(save: Save, settings: Settings, input_start: int | None = None) -> Save:
    """The save, checked against the settings, as a job continues from it.

    `input_start` is the time at which the job's input begins, if that is known.
    """
    save.check(settings)
    if save.kept_from is not None:
        held = save.held_events
        return with_held_added(save, settings) if held and not _fits(held, settings) else save
    save = _migrated(save, settings)
    start = _true_clock(save, settings, input_start)
    return save if start is None else _rewound(save, settings, start)


def with_held_added(save: Save, settings: Settings) -> Save:
    """The save with its held rows pending like any others, for a job that cannot confirm them."""
    if (held := save.held_events) is None:
        return save
    engine = Engine(settings, save, on_metrics=(lambda _: None) if save.metrics else None)
    engine.add_held(held[held.time <= wrong_times.today()])
    return engine.save()


def _fits(events: Events, settings: Settings) -> bool:
    """Whether they have the columns of the rows that these settings read."""
    inline = not settings.separate_labels
    wanted = {
        "labels": inline,
        "label_time": inline and settings.label_time,
        "weights": settings.weight,
        "digests": settings.id,
    }
    return all((name in events.columns()) == bool(read) for name, read in wanted.items())


def _migrated(save: Save, settings: Settings) -> Save:
    kept_from = rules.kept_from(replace(settings, late_files=False), save.as_of)
    # One label with a wrong time could take this past every label that was yet to come.
    furthest = save.as_of + (settings.horizon_us or 0) + settings.lateness_us
    read_to = {
        stream: (time if time <= furthest else save.as_of) - save.partial
        for stream, time in save.read_to.items()
    }
    join = _with_since(save.join, settings, kept_from)
    return replace(save, kept_from=kept_from, read_to=read_to, join=join)


def _with_since(data: bytes | None, settings: Settings, kept_from: int) -> bytes | None:
    if data is None:
        return None
    join = Join.from_bytes(data, settings)
    join.since = kept_from - (settings.horizon_us or 0)
    return join.to_bytes()


def _true_clock(save: Save, settings: Settings, input_start: int | None) -> int | None:
    """Where the clock should be, if the save's last rows look like outliers."""
    if not (warm := [(state, models) for _, state, models in save.keys if models]):
        is_ahead = input_start is not None and wrong_times.is_implausible(save.as_of, input_start)
        return input_start if is_ahead else None
    data, models = max(warm, key=lambda key: Model.from_bytes(key[1][-1][1]).rows)
    state = KeyState.from_bytes(data, settings)
    oldest, newest = (Model.from_bytes(models[at][1]) for at in (0, -1))
    recent = newest.rows - oldest.rows + state.pending_rows
    if recent > wrong_times.most_outliers(oldest.rows + recent):
        return None
    wait = (settings.horizon_us or settings.delay_us) + settings.window_us
    bulk_end = rules.start(settings, models[0][0]) - wait
    if input_start is None:
        return bulk_end if wrong_times.is_implausible(save.as_of, bulk_end + wait) else None
    if save.kept_from is None or input_start + wait >= save.kept_from:
        return None
    if input_start >= bulk_end:
        return input_start
    # The rows were spread over many windows, so only how thin those are gives them away.
    is_thin = recent <= _THIN * len(models) * (state.usual_rows or 0)
    is_far = wrong_times.is_implausible(save.as_of, input_start)
    return input_start if is_far and (is_thin or wrong_times.is_future(save.as_of)) else None


def _rewound(save: Save, settings: Settings, clock: int) -> Save:
    window, keys = clock // settings.window_us, []
    for key, data, _ in save.keys:
        (state := KeyState.from_bytes(data, settings)).rewind(window)
        keys.append((key, state.to_bytes(), state.models.to_fields()))
    start = rules.start(settings, window)
    live = {
        name: fields if name == WAITING else fields | {"watermark": start}
        for name, fields in save.live.items()
    }
    return replace(
        save,
        as_of=start,
        kept_from=start,
        keys=keys,
        join=_with_since(save.join, settings, start),
        metrics=None,
        read_to=dict.fromkeys(save.read_to, start - 1),
        live=live,
    )

"""The closing summary of a run, and the part of it that is a warning."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from fdstream._base.durations import format_duration
from fdstream._base.formatting import figure
from fdstream.learn.outliers import weight_notes
from fdstream.monitor import Totals
from fdstream.settings import Settings

_QUALITIES = {
    "log loss": "log_loss",
    "Brier score": "brier",
    "calibration error": "calibration_error",
}
_ROW_COUNTS = {
    "rows_already_read": "had been read before, and were scored but not learned again",
    "rows_too_old": "are older than the save's record of what it has read, so were not learned",
    "rows_skipped": "lines had been read before, and were skipped",
    "rows_repeated": "repeated an id, and were scored but not learned again",
    "rows_mistimed": "had times far from the other rows', and were scored but not learned",
    "rows_unconfirmed": "are dated past the other rows, and are learned only if later input agrees",
}
_LABEL_COUNTS = {
    "labels_matched": "matched",
    "labels_before_score": "of them before their score",
    "labels_repeated": "repeated",
    "labels_already_read": "read before",
    "labels_too_old": "older than the save's record of what it has read",
    "labels_unmatched": "with no score within the horizon",
    "labels_waiting": "not yet matched",
    "labels_past_horizon": "past the horizon",
    "labels_late": "late",
    "labels_expired": "expired",
    "labels_ignored": "ignored as asked",
    "labels_rejected": "rejected",
}
# The counts of labels that are learned, or will be, or were not meant to be.
_IN_ORDER = {"matched", "before_score", "waiting", "late", "ignored"}


@dataclass
class RunStats:
    counts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    """Why rows were rejected."""
    totals: Totals = field(default_factory=Totals)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """About the labels, beyond what the counts say."""

    @property
    def rows_out(self) -> int:
        return self.counts["rows_ok"] + self.counts["rows_cold"] + self.counts["rows_expired"]


def summary_of(stats: RunStats, settings: Settings | None) -> str:
    """`settings` is None where nothing was learned."""
    counts, out, rejected = stats.counts, stats.rows_out, stats.reasons.total()
    expired = f", {counts['rows_expired']:,} expired" if counts["rows_expired"] else ""
    lines = [
        f"Rows: {out + rejected:,} in, {out:,} out ({counts['rows_cold']:,} cold{expired}), "
        f"{rejected:,} rejected",
        *(f"  {line}" for line in _row_faults(stats)),
    ]
    if deferred := counts["rows_deferred"]:
        lines.append(f"  the last {deferred:,} are sparse, so the next run learns and reports them")
    if settings is not None:
        details = [_label_counts(counts, _LABEL_COUNTS), *stats.warnings]
        details += _learning_faults(counts, settings)
        lines += [_learned(counts, settings), *(f"  {line}" for line in details if line)]
        lines += _quality(stats.totals)
    return "\n".join(lines + stats.notes)


def warnings_of(stats: RunStats, settings: Settings) -> list[str]:
    """All that the summary says of input that was not used as given."""
    counts = stats.counts
    rows = _row_faults(stats)
    if counts["rows_expired"]:
        rows.append(f"{counts['rows_expired']:,} expired, being older than allowed_lateness")
    lost = [name for name in _LABEL_COUNTS if name.removeprefix("labels_") not in _IN_ORDER]
    labels = filter(None, [_label_counts(counts, lost)])
    return [
        *(f"Rows: {line}" for line in rows),
        *(f"Labels: {line}" for line in labels),
        *stats.warnings,
        *_learning_faults(counts, settings),
    ]


def _row_faults(stats: RunStats) -> list[str]:
    counts = stats.counts
    lines = [f"{count:,} rejected: {why}" for why, count in stats.reasons.most_common()]
    return lines + [
        f"{counts[name]:,} {text}" for name, text in _ROW_COUNTS.items() if counts[name]
    ]


def _learned(counts: Counter[str], settings: Settings) -> str:
    if settings.id and not settings.undated_labels:
        known = "each is known at its own time"
    elif settings.label_time:
        known = f"each is known at its {settings.label_time}"
    else:
        known = f"label delay assumed: {format_duration(settings.delay_us)}"
    window = format_duration(settings.window_us)
    return f"Labels: {counts['labels_learned']:,} learned in windows of {window}; {known}"


def _label_counts(counts: Counter[str], names: Iterable[str]) -> str:
    return ", ".join(f"{counts[name]:,} {_LABEL_COUNTS[name]}" for name in names if counts[name])


def _learning_faults(counts: Counter[str], settings: Settings) -> list[str]:
    lines = list(weight_notes(counts["weight_outliers"], counts["weight_restarts"]))
    if outages := counts["feed_outages"]:
        lines.append(f"the label feed went dead {_times(outages)}")
    if distrusted := counts["silences_distrusted"]:
        lines.append(f"{distrusted:,} silent events were not taken as negative, for lack of labels")
    if expired := counts["silences_expired"]:
        lines.append(f"{expired:,} silent events came too late to be learned with their labels")
    if pauses := counts["label_source_pauses"]:
        lines.append(
            f"the label source went quiet {_times(pauses)}, and scores went on with the last model"
        )
    if counts["rows_cold"] and not counts["rows_ok"]:
        lines.append(
            "every row is cold: a model needs 100 labelled rows, 5 of each class, from windows "
            f"before the row's own; {_why_cold(counts, settings)}"
        )
    return lines


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _why_cold(counts: Counter[str], settings: Settings) -> str:
    if counts["labels_learned"] and not counts["positives_learned"]:
        wanted = "is positive" if settings.positive is None else f"equals {settings.positive!r}"
        return f"no label {wanted}"
    return "try a shorter --window" if counts["labels_learned"] else "no label was learned"


def _quality(totals: Totals) -> list[str]:
    if totals.after is None:
        return []
    lines = [
        f"Out of sample, on {totals.rows:,} labelled rows:",
        f"  {'':18}{'before':>10}{'after':>10}",
    ]
    for name, attribute in _QUALITIES.items():
        before = figure(getattr(totals.before, attribute)) if totals.before else "-"
        lines.append(f"  {name:18}{before:>10}{figure(getattr(totals.after, attribute)):>10}")
    if totals.before is None:
        lines.append("  (no figures before, as the raw score is not one probability)")
    return lines

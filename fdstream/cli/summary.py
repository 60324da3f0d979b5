"""The closing summary of a run."""

import sys
from collections import Counter
from dataclasses import dataclass, field

from fdstream.durations import format_duration
from fdstream.monitor import Totals
from fdstream.monitor.wording import figure
from fdstream.outliers import weight_notes
from fdstream.settings import Settings

_QUALITIES = {
    "log loss": "log_loss",
    "Brier score": "brier",
    "calibration error": "calibration_error",
}
_LABEL_COUNTS = {
    "labels_matched": "matched",
    "labels_before_score": "of them before their score",
    "labels_repeated": "repeated",
    "labels_unmatched": "with no score within the horizon",
    "labels_waiting": "not yet matched",
    "labels_past_horizon": "past the horizon",
    "labels_late": "late",
    "labels_expired": "expired",
    "labels_ignored": "ignored as asked",
    "labels_rejected": "rejected",
}


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    """Why rows were rejected."""
    totals: Totals = field(default_factory=Totals)
    notes: list[str] = field(default_factory=list)

    @property
    def rows_out(self) -> int:
        return self.counts["rows_ok"] + self.counts["rows_cold"] + self.counts["rows_expired"]


def print_summary(outcome: Outcome, settings: Settings | None, to_stderr: bool) -> None:
    """`settings` is None where nothing was learned."""
    lines = _rows(outcome)
    if settings is not None:
        lines += _labels(outcome.counts, settings) + _quality(outcome.totals)
    print("\n".join(lines + outcome.notes), file=sys.stderr if to_stderr else sys.stdout)


def _rows(outcome: Outcome) -> list[str]:
    counts, out, rejected = outcome.counts, outcome.rows_out, outcome.reasons.total()
    expired = f", {counts['rows_expired']:,} expired" if counts["rows_expired"] else ""
    lines = [
        f"Rows: {out + rejected:,} in, {out:,} out ({counts['rows_cold']:,} cold{expired}), "
        f"{rejected:,} rejected"
    ]
    lines += [f"  {count:,} rejected: {why}" for why, count in outcome.reasons.most_common()]
    if known := counts["rows_already_saved"]:
        lines.append(f"  {known:,} were already in the saved state, and were not learned again")
    return lines


def _labels(counts: Counter[str], settings: Settings) -> list[str]:
    if settings.id:
        known = "each is known at its own time"
    elif settings.label_time:
        known = f"each is known at its {settings.label_time}"
    else:
        known = f"label delay assumed: {format_duration(settings.delay_us)}"
    window = format_duration(settings.window_us)
    lines = [f"Labels: {counts['labels_learned']:,} learned in windows of {window}; {known}"]
    others = [f"{counts[name]:,} {text}" for name, text in _LABEL_COUNTS.items() if counts[name]]
    if others:
        lines.append(f"  {', '.join(others)}")
    lines += [
        f"  {note}" for note in weight_notes(counts["weight_outliers"], counts["weight_restarts"])
    ]
    if counts["feed_outages"] or counts["silences_distrusted"]:
        lines.append(
            f"  the label feed went dead {counts['feed_outages']:,} times; "
            f"{counts['silences_distrusted']:,} silent events were not taken as negative"
        )
    if counts["rows_cold"] and not counts["rows_ok"]:
        lines.append(
            "  every row is cold: a model needs 100 labelled rows, 5 of each class, from windows "
            f"before the row's own; {_why_cold(counts, settings)}"
        )
    return lines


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

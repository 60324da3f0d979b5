"""Runs every method on one input, and judges them all on the same rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fdstream._base.arrays import Floats, Ints
from fdstream._base.errors import InputError
from fdstream.backtest.interval import excess_interval
from fdstream.backtest.labelled import Labelled
from fdstream.backtest.peers import Bins, Isotonic, Peer, Platt, as_log_odds
from fdstream.backtest.result import Evaluation, Method
from fdstream.backtest.trials import Backtest, CrossValidation
from fdstream.monitor.auc import auc_of
from fdstream.monitor.reading import EventReader, timed_if_possible
from fdstream.monitor.totals import Totals, row_losses, undo_sampling
from fdstream.parse.settling import Batches
from fdstream.parse.tables import as_table
from fdstream.settings import Settings
from fdstream.sketch import ScoreSketch


def evaluate(table: Any, **settings: Any) -> Evaluation:
    """Compare fdstream with the raw score, Platt scaling, isotonic regression and the paper.

    `table` and the settings are those of `calibrate`. With a
    time column this is a backtest under the rules of time; without, it is cross-validation.
    """
    table = as_table(table)
    return compare(table.batches, timed_if_possible(Settings(**settings), table.names.__contains__))


def compare(batches: Batches, settings: Settings) -> Evaluation:
    """`evaluate` for any input whose columns `batches(names)` reads."""
    _refuse_unusable(settings)
    reader = EventReader(batches, settings)
    labelled = Labelled.read(reader)
    trial = Backtest(labelled, settings) if settings.timestamp else CrossValidation(labelled)

    default = _Entry(_describe_default(settings), trial.fdstream(settings))
    scores, member = _single_score(labelled, settings)
    judge = _Judge(labelled, settings, ~np.isnan(default.probabilities + scores))
    paper = replace(settings, energy="rank", half_life=None, ensemble="fidel", segment=None)
    entries = {}
    if np.nanmin(scores) >= 0 and np.nanmax(scores) <= 1:
        entries["raw"] = _Entry(f"{member} as it is", scores)
    forms = {member: scores}
    entries["isotonic"] = judge.best(_peer_entries(trial, judge, Isotonic, forms))
    if "raw" in entries:
        forms[f"the log-odds of {member}"] = as_log_odds(scores)
    entries["platt"] = judge.best(_peer_entries(trial, judge, Platt, forms))
    entries["paper"] = _Entry(
        "logistic regression on ranks, forgetting nothing", trial.fdstream(paper)
    )
    entries["default"] = default

    rows = judge.rows_in_common(list(entries.values()))
    blocks = trial.blocks(rows)
    order = ("raw", "platt", "isotonic", "paper", "default")
    methods = {n: judge.method(entries[n], default, rows, blocks) for n in order if n in entries}
    return Evaluation(methods, trial.description, reader.rows, reader.rejected.total(), len(rows))


@dataclass(frozen=True)
class _Entry:
    setup: str
    probabilities: Floats


class _Judge:
    """Holds the labels and weights of the real traffic, and the rows that can be judged."""

    def __init__(self, labelled: Labelled, settings: Settings, usable: Any) -> None:
        self.labelled = labelled
        self.labels, self.weights = undo_sampling(
            labelled.labels, labelled.weights, settings.negative_sample_rate
        )
        self._rows = np.flatnonzero(usable)
        self._require_rows(self._rows)

    def best(self, entries: Iterator[_Entry]) -> _Entry:
        """The one with the least loss, which the peer's user could only have known in hindsight."""
        rows, least, best, count = self._rows, np.inf, None, 0
        for entry in entries:
            count += 1
            loss = np.nansum(self._losses(entry, rows) * self.weights[rows])
            if loss < least:
                least, best = loss, entry
        assert best is not None
        hindsight = f"; the best in hindsight of {count} set-ups" if count > 1 else ""
        return replace(best, setup=best.setup + hindsight)

    def rows_in_common(self, entries: Sequence[_Entry]) -> Ints:
        missing = np.any([np.isnan(entry.probabilities[self._rows]) for entry in entries], axis=0)
        return self._require_rows(self._rows[~missing])

    def method(self, entry: _Entry, default: _Entry, rows: Ints, blocks: Ints) -> Method:
        weights, totals = self.weights[rows], Totals()
        totals.add_columns(None, entry.probabilities[rows], self.labels[rows], weights)
        quality = totals.after
        assert quality is not None
        losses, base = self._losses(entry, rows), self._losses(default, rows)
        return Method(
            entry.setup,
            quality.log_loss,
            quality.brier,
            quality.calibration_error,
            quality.predicted_over_observed,
            float(np.average(losses - base, weights=weights)),
            None if entry is default else excess_interval(losses, base, weights, blocks),
        )

    def _losses(self, entry: _Entry, rows: Ints) -> Floats:
        return row_losses(entry.probabilities[rows], self.labels[rows])

    def _require_rows(self, rows: Ints) -> Ints:
        if not len(rows):
            raise InputError(
                f"none of the {len(self.labelled):,} labelled rows got a probability: a key needs "
                "100 labelled rows, with 5 of each class, known before a row's window starts. Give "
                "more rows, a shorter window, or timestamp none to cross-validate"
            )
        return rows


def _peer_entries(
    trial: Backtest | CrossValidation,
    judge: _Judge,
    new_peer: Callable[[], Peer],
    forms: dict[str, Floats],
) -> Iterator[_Entry]:
    """The peer on each form of the score, with each length of memory; every key on its own."""
    for name, scores in forms.items():
        results = {memory: np.full(len(scores), np.nan) for memory in trial.memories}
        for rows in judge.labelled.rows_by_key:
            if len(rows := rows[~np.isnan(scores[rows])]):
                bins = Bins(scores[rows], judge.labels[rows], judge.weights[rows])
                for memory, probabilities in results.items():
                    probabilities[rows] = trial.peer(rows, bins, new_peer, memory)
        for memory, probabilities in results.items():
            yield _Entry(f"on {name}, {trial.describe(memory)}", probabilities)


def _single_score(labelled: Labelled, settings: Settings) -> tuple[Floats, str]:
    """The score for methods that take only one, and its name: of an ensemble, the best member."""
    if labelled.scores.ndim == 1:
        return labelled.scores, "the score"

    def separation(member: int) -> float:
        rows = ~np.isnan(scores := labelled.scores[:, member])
        auc = auc_of(ScoreSketch.of(scores[rows], labelled.labels[rows], labelled.weights[rows]))
        return abs(auc.value - 0.5) if auc else -1.0

    best = max(range(len(settings.scores)), key=separation)
    return labelled.scores[:, best], f"{settings.scores[best]} (the member with the best AUC)"


def _describe_default(settings: Settings) -> str:
    usual = Settings()
    changed = [
        f"{name}={getattr(settings, name)}"
        for name in ("energy", "half_life", "ensemble", "segment")
        if getattr(settings, name) != getattr(usual, name)
    ]
    return f"with {', '.join(changed)}" if changed else "its default settings"


def _refuse_unusable(settings: Settings) -> None:
    if settings.separate_labels or settings.id or settings.horizon is not None:
        raise InputError(
            "evaluate takes rows that already hold their final labels, so id, horizon and silence "
            "do not apply; say when labels are known with label_delay or label_time"
        )
    if settings.timestamp is None and (
        settings.delay_us or settings.label_time or settings.ignore_labels
    ):
        raise InputError(
            "label_delay, label_time and ignore_labels need a time column; name it with timestamp"
        )

"""Runs every method on one input, and measures them all on the same rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from fdstream._base.arrays import Flags, Floats, Ints
from fdstream._base.errors import InputError
from fdstream.backtest.baselines import Baseline, Bins, Isotonic, Platt
from fdstream.backtest.interval import excess_interval
from fdstream.backtest.labelled import LabelledEvents
from fdstream.backtest.protocols import Backtest, CrossValidation
from fdstream.backtest.result import TITLES, Evaluation, Method
from fdstream.monitor.auc import auc_of
from fdstream.monitor.totals import Totals, clipped, undo_sampling
from fdstream.parse.event_reader import EventReader, timed_if_possible
from fdstream.parse.tables import as_table
from fdstream.parse.time_formats import Batches
from fdstream.settings import Settings
from fdstream.sketch import ScoreSketch


def evaluate(table: Any, **settings: Any) -> Evaluation:
    """Compare fdstream with the raw score, Platt scaling, isotonic regression and the paper.

    With a time column this is a backtest, in which each window is predicted from the labels known
    before it. Without one it is 5-fold cross-validation. The labelled rows are held in memory.

    Args:
        table: as for `calibrate`. Its rows must hold their final labels.
        settings: as for `calibrate`, except `id`, `horizon` and `silence`.

    Returns:
        Each method's figures, and a verdict. Print it to read them.
    """
    table = as_table(table)
    return compare(table.batches, timed_if_possible(Settings(**settings), table.names.__contains__))


def compare(batches: Batches, settings: Settings) -> Evaluation:
    """`evaluate` for any input whose columns `batches(names)` reads."""
    _refuse_unusable(settings)
    reader = EventReader(batches, settings)
    labelled = LabelledEvents.read(reader)
    protocol = Backtest(labelled, settings) if settings.timestamp else CrossValidation(labelled)
    labels, weights = undo_sampling(
        labelled.labels, labelled.weights, settings.negative_sample_rate
    )
    traffic = labelled.replace(labels=labels, weights=weights)

    default = _Output(_describe_default(settings), protocol.fdstream(settings))
    scores, member = _single_score(labelled, settings)
    rows = _required(~np.isnan(default.probabilities + scores))
    outputs, forms = {"default": default}, {member: scores}
    outputs["isotonic"] = _best_baseline(Isotonic, forms, protocol, traffic, rows)
    if np.nanmin(scores) >= 0 and np.nanmax(scores) <= 1:
        outputs["raw"] = _Output(f"{member} as it is", scores)
        forms[f"the log-odds of {member}"] = logit(clipped(scores))
    outputs["platt"] = _best_baseline(Platt, forms, protocol, traffic, rows)
    paper = replace(settings, energy="rank", half_life=None, ensemble="fidel", segment=None)
    setup = "logistic regression on ranks, forgetting nothing"
    outputs["paper"] = _Output(setup, protocol.fdstream(paper))

    rows = _required(~np.isnan(scores + sum(output.probabilities for output in outputs.values())))
    blocks = protocol.blocks(rows)
    methods = {
        n: _measure(outputs[n], default, traffic, rows, blocks) for n in TITLES if n in outputs
    }
    return Evaluation(
        methods, protocol.description, reader.rows, reader.rejected.total(), len(rows)
    )


class _Output(NamedTuple):
    """A method's probability for each labelled row; NaN where it has none."""

    setup: str
    probabilities: Floats

    def losses(self, labels: Floats, rows: Ints) -> Floats:
        """The log loss of each of these rows."""
        chance, labels = clipped(self.probabilities[rows]), labels[rows]
        return -(labels * np.log(chance) + (1 - labels) * np.log1p(-chance))


def _best_baseline(
    kind: type[Baseline],
    forms: dict[str, Floats],
    protocol: Backtest | CrossValidation,
    traffic: LabelledEvents,
    rows: Ints,
) -> _Output:
    """The best on `rows` of each form of the score with each memory. Keys are fitted apart."""

    def outputs() -> Iterator[_Output]:
        for name, scores in forms.items():
            results = {memory: np.full(len(scores), np.nan) for memory in protocol.memories}
            for own in traffic.rows_by_key():
                if len(own := own[~np.isnan(scores[own])]):
                    bins = Bins(scores[own], traffic.labels[own], traffic.weights[own])
                    for memory, probabilities in results.items():
                        probabilities[own] = protocol.baseline(own, bins, kind, memory)
            for memory, probabilities in results.items():
                yield _Output(f"on {name}, {protocol.describe(memory)}", probabilities)

    weights, count = traffic.weights[rows], len(forms) * len(protocol.memories)
    best = min(outputs(), key=lambda one: np.nansum(one.losses(traffic.labels, rows) * weights))
    hindsight = f"; the best in hindsight of {count} set-ups" if count > 1 else ""
    return _Output(best.setup + hindsight, best.probabilities)


def _measure(
    output: _Output, default: _Output, traffic: LabelledEvents, rows: Ints, blocks: Ints
) -> Method:
    weights, totals = traffic.weights[rows], Totals()
    totals.add_columns(None, output.probabilities[rows], traffic.labels[rows], weights)
    quality = totals.after
    assert quality is not None
    losses, base = output.losses(traffic.labels, rows), default.losses(traffic.labels, rows)
    return Method(
        output.setup,
        quality.log_loss,
        quality.brier,
        quality.calibration_error,
        quality.predicted_over_observed,
        float(np.average(losses - base, weights=weights)),
        None if output is default else excess_interval(losses, base, weights, blocks),
    )


def _required(has_probability: Flags) -> Ints:
    if not has_probability.any():
        raise InputError(
            f"none of the {len(has_probability):,} labelled rows got a probability: a key needs "
            "100 labelled rows, with 5 of each class, known before a row's window starts. Give "
            "more rows, a shorter window, or timestamp none to cross-validate"
        )
    return np.flatnonzero(has_probability)


def _single_score(labelled: LabelledEvents, settings: Settings) -> tuple[Floats, str]:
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

"""What a model does: `facts_of` gives plain values, and `explain` puts them into words."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fdstream._base.formatting import UNDEFINED, figure, moment, percent, printable
from fdstream.curve import Curve, to_probability
from fdstream.model import Model
from fdstream.model.ensemble import Ensemble
from fdstream.monitor.monitor import model_figures

Facts = dict[str, Any]

_CURVE_POINTS = 9
_SEGMENTS_SHOWN = 10
_METHODS = {
    "learned": "with learned weights",
    "fidel": "by the paper's FiDEL sum",
    "odds": "by the geometric mean of their odds",
}


def facts_of(model: Model) -> Facts:
    fit, curve = model.fermi_dirac, model.curve
    known_size = fit.positives and fit.negatives
    facts: Facts = {
        "key": model.key,
        "time": None if model.time is None else moment(model.time),
        "rows": model.rows,
        "members": list(model.members),
        "prevalence": fit.prevalence,
        "auc": fit.auc,
        "auc_interval": fit.auc_interval() if known_size else None,
        **model_figures(model),
        "rank_threshold": fit.rank_threshold,
        "curve": _curve_points(curve) if isinstance(curve, Curve) else None,
        "ensemble": _ensemble_facts(curve, model.members) if isinstance(curve, Ensemble) else None,
        "segments": None,
    }
    if (lines := model.segments) is not None:
        typical = np.log(fit.prevalence / (1 - fit.prevalence)) if 0 < fit.prevalence < 1 else 0.0
        moved = lines.offsets + lines.slopes * typical
        facts["segments"] = [
            {
                "name": lines.names[i],
                "offset": lines.offsets.item(i),
                "slope": lines.slopes.item(i),
                "probability_at_prevalence": float(to_probability(moved[i])),
            }
            for i in np.argsort(-np.abs(moved - typical), kind="stable").tolist()
        ]
    return facts


def _curve_points(curve: Curve) -> list[Facts]:
    """The knots nearest to even steps of log-odds, from the lowest score to the highest."""
    steps = np.linspace(curve.values[0], curve.values[-1], _CURVE_POINTS)[1:-1]
    knots = {0, len(curve.scores) - 1, *(np.abs(curve.values - step).argmin() for step in steps)}
    scores = curve.scores[sorted(knots)].tolist()
    return [{"score": score, "probability": curve.probability_at(score)} for score in scores]


def _ensemble_facts(ensemble: Ensemble, names: Sequence[str]) -> Facts:
    members = [
        {
            "name": names[i] if names else f"column {i + 1}",
            "weight": ensemble.weights.item(i),
            "evidence": None if curve is None else [curve.values.item(0), curve.values.item(-1)],
        }
        for i, curve in enumerate(ensemble.curves)
    ]
    return {"method": ensemble.method, "intercept": float(ensemble.intercept), "members": members}


def explain(facts: Facts) -> str:
    sections = [
        _origin(facts),
        _ensemble(facts) if facts["ensemble"] else _curve(facts),
        _fit(facts),
    ]
    if facts["segments"] is not None:
        sections.append(_segments(facts))
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections)


def _origin(facts: Facts) -> Iterator[str]:
    what = "An ensemble" if facts["ensemble"] else "A model"
    columns = f" of {', '.join(map(repr, facts['members']))}" if facts["members"] else ""
    key = f" for the key {facts['key']!r}" if facts["key"] else ""
    yield f"{what}{columns}{key}."
    until = f" known before {facts['time']} UTC" if facts["time"] else ""
    yield f"It learned from {facts['rows']:,} labelled rows{until}."


def _curve(facts: Facts) -> Iterator[str]:
    points = facts["curve"]
    first, last = points[0]["probability"], points[-1]["probability"]
    if first == last:
        yield f"Every score gets {percent(first)}: the labels showed no link with it."
        return
    yield f"A {'higher' if last > first else 'lower'} score means a likelier positive:"
    # Scores such as 1e9 plus noise need many digits to be told apart.
    digits = next(
        n for n in range(4, 18) if len({f"{p['score']:.{n}g}" for p in points}) == len(points)
    )
    rows = [(f"{p['score']:.{digits}g}", percent(p["probability"])) for p in points]
    yield from _table(("score", "probability"), rows)
    yield "A score beyond either end gets that end's probability."


def _ensemble(facts: Facts) -> Iterator[str]:
    ensemble = facts["ensemble"]
    yield f"It pools its members {_METHODS[ensemble['method']]}. Evidence is the log-odds that"
    yield "a member adds, before weighting, from its lowest score to its highest:"
    rows = [
        (
            member["name"],
            figure(member["weight"], 3),
            "{:+.2f} to {:+.2f}".format(*member["evidence"])
            if member["evidence"]
            else "too few labels",
        )
        for member in ensemble["members"]
    ]
    yield from _table(("member", "weight", "evidence"), rows)


def _fit(facts: Facts) -> Iterator[str]:
    ranked = "pooled log-odds" if facts["ensemble"] else "score"
    interval = facts["auc_interval"]
    margin = " (95%: {:.3f} to {:.3f})".format(*interval) if interval else ""
    yield "The paper's fit sums it up as p = 1 / (1 + exp(alpha + beta * rank)); rank 0 is the top:"
    threshold = UNDEFINED if facts["threshold"] is None else f"{facts['threshold']:.12g}"
    for name, value, meaning in (
        ("prevalence", percent(facts["prevalence"]), "the share of positives"),
        ("AUC", figure(facts["auc"]), f"how often a positive outranks a negative{margin}"),
        ("alpha", figure(facts["alpha"]), "the log-odds against a positive at rank 0"),
        ("beta", figure(facts["beta"]), "how sharply the rank separates the classes"),
        ("mu", figure(facts["mu"]), "the rank where that p is one half, if within 0 to 1"),
        ("temperature", figure(facts["temperature"]), "1 / beta"),
        ("threshold", threshold, f"the {ranked} to cut at for the best balanced accuracy"),
    ):
        yield f"  {name:<12} {value:<15} {meaning}"


def _segments(facts: Facts) -> Iterator[str]:
    segments = facts["segments"]
    yield f"In its {len(segments):,} segments, log-odds = offset + slope * shared log-odds."
    yield "Any other segment gets the shared curve. Those that differ most come first:"
    rows = [
        (
            s["name"],
            figure(s["offset"], 3),
            figure(s["slope"], 3),
            percent(s["probability_at_prevalence"]),
        )
        for s in segments[:_SEGMENTS_SHOWN]
    ]
    heading = ("segment", "offset", "slope", f"{percent(facts['prevalence'])} becomes")
    yield from _table(heading, rows)
    if len(segments) > _SEGMENTS_SHOWN:
        yield f"  and {len(segments) - _SEGMENTS_SHOWN:,} more, which --json lists"


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    for row in (heading, *rows):
        yield "  " + "   ".join(map(str.ljust, row, widths)).rstrip()

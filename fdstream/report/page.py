"""Fills the page's template with words, figures and charts."""

import os
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
from scipy.special import entr

from fdstream import __version__
from fdstream._base import formatting
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.monitor.auc import auc_of
from fdstream.report import charts
from fdstream.report.data import DRAWN_KEYS, LISTED_KEYS, KeyData, ReportData
from fdstream.report.style import svg_url

_SMALLEST_CHANGE = 0.001  # in log loss; less is reported as no change
_NOT_PROBABILITIES = "The raw scores are not probabilities:\nsome lie outside 0 to 1."


def render(data: ReportData, paths: Sequence[str]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "figure": formatting.figure,
        "percent": formatting.percent,
        "printable": formatting.printable,
        "moment": formatting.moment,
        "count": "{:,}".format,
    }
    template = (files(__package__) / "page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        data=data,
        settings=data.settings,
        totals=data.totals,
        sources=[os.path.basename(path) for path in paths],
        headline=_headline(data),
        pictures=_pictures(data),
        table=[_table_row(key) for key in data.keys],
        listed_keys=LISTED_KEYS,
        drawn_keys=DRAWN_KEYS,
        version=__version__,
    )


def _headline(data: ReportData) -> str:
    before, after = data.totals.before, data.totals.after
    if after is None:
        if any(key.served for key in data.keys):
            return "No served probability has a label yet, so none can be judged."
        return "No probability was served yet: a key needs 100 labelled rows, 5 of each class."
    if before is not None:
        change = after.log_loss / before.log_loss - 1
        if abs(change) < _SMALLEST_CHANGE:
            return "Calibration left the log loss as it was."
        return f"Calibration {'cut' if change < 0 else 'raised'} the log loss by {abs(change):.1%}."
    flat_loss = entr(after.prevalence) + entr(1 - after.prevalence)
    if not flat_loss > 0:
        return "Every label that can be judged is of one class."
    change = after.log_loss / flat_loss - 1
    return (
        f"The served probabilities have {abs(change):.1%} {'less' if change < 0 else 'more'} "
        "log loss than always giving the average rate."
    )


def _pictures(data: ReportData) -> dict[str, str]:
    """The charts that these rows allow."""
    pictures = {}
    before, after = data.totals.before, data.totals.after
    keys = [key for key in data.keys[:DRAWN_KEYS] if key.labelled.rows]
    if after is not None:
        why = "An ensemble has no single raw score." if data.is_ensemble else _NOT_PROBABILITIES
        draw = partial(charts.reliability, before=before, after=after, why_no_before=why)
        pictures["reliability"] = svg_url(draw, 4.2)
    if keys:
        height = 3.8 if len(keys) <= 2 else 7.2
        pictures["curves"] = svg_url(partial(charts.curves, data=data, keys=keys), height)
    if len(data.periods) > 1 and after is not None:
        pictures["quality"] = svg_url(partial(charts.quality_over_time, data=data), 3.1)
    if len(data.periods) > 1 and keys:
        pictures["fits"] = svg_url(partial(charts.fits_over_time, data=data, keys=keys), 2.9)
    return pictures


def _table_row(key: KeyData) -> dict[str, Any]:
    """Ranks mean nothing across keys, so the row of unlisted keys has no AUC and no fit."""
    sketch = key.labelled
    auc = None if key.name is None else auc_of(sketch)
    return {
        "key": key,
        "prevalence": sketch.positive_weight / sketch.weight if sketch.rows else None,
        "auc": auc,
        "fit": auc and FermiDirac.fit(sketch),
    }

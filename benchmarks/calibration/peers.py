"""The peers: scikit-learn's sigmoid and isotonic calibration, betacal, and online Platt scaling."""

from contextlib import suppress

import numpy as np
from betacal import BetaCalibration
from scipy.special import expit, logit, ndtr
from simulations import log_loss
from sklearn.calibration import _SigmoidCalibration  # what CalibratedClassifierCV fits
from sklearn.isotonic import IsotonicRegression

SPANS = {"1": 1, "10": 10, "100": 100, "all": np.inf}
# Refits see the rows in this many bins, half of them even and half narrow in the tails.
QUANTILES = np.concatenate([np.linspace(0, 1, 750), ndtr(np.linspace(-4.5, 4.5, 750))])
# The online Newton step's rate, first curvature and largest norm.
RATE, CURVATURE, RADIUS = 10.0, 100.0, 100.0


def peer_losses(stream, delays):
    """{delay: {peer: log loss}} for every peer that suits these scores."""
    scores = stream.scores
    methods = {
        "platt": (_SigmoidCalibration, scores),
        "isotonic": (lambda: IsotonicRegression(out_of_bounds="clip"), scores),
    }
    served = {}
    feature = scores
    if scores.min() >= 0 and scores.max() <= 1:
        feature = logit(scores.clip(1e-6, 1 - 1e-6))
        methods |= {
            "platt_on_logit": (_SigmoidCalibration, feature),
            "beta": (BetaCalibration, scores),
        }
        served["raw"] = dict.fromkeys(delays, scores)
    served["online_platt"] = _online_platt(stream, feature, delays)
    for name, (make, values) in methods.items():
        for label, span in SPANS.items():
            served[f"{name}/{label}"] = _refitted(stream, make, values, span, delays)
    return {
        delay: {name: log_loss(stream, by_delay[delay]) for name, by_delay in served.items()}
        for delay in delays
    }


def _rows_known(stream, delay):
    """For each row, how many rows' labels are known when its window starts."""
    return stream.windows.searchsorted(stream.windows - delay)


def _refitted(stream, make, values, span, delays):
    """Refit after every window on the last `span` that had rows, or else serve their base rate."""
    cuts = np.unique(np.quantile(values, QUANTILES, method="lower"))
    bins = cuts.searchsorted(values)
    centres = np.tile(np.bincount(bins, values) / np.bincount(bins), 2)
    classes = np.repeat([0, 1], len(cuts))
    edges = np.append(np.unique(stream.windows, return_index=True)[1], len(values))
    known = {delay: _rows_known(stream, delay) for delay in delays}
    served = {delay: np.full(len(values), np.nan) for delay in delays}
    for count in range(1, len(edges)):
        training = slice(edges[max(count - span, 0)], edges[count])
        labels = stream.labels[training]
        weights = np.concatenate(
            [np.bincount(bins[training], share, len(cuts)) for share in (1 - labels, labels)]
        )
        seen, model = weights > 0, None
        if 0 < labels.sum() < len(labels):
            model = make()
            model.fit(centres[seen], classes[seen], sample_weight=weights[seen])
        for delay in delays:
            rows = slice(*known[delay].searchsorted([training.stop, training.stop + 1]))
            served[delay][rows] = (labels.sum() + 1) / (len(labels) + 2)
            if model is not None and rows.stop > rows.start:
                # betacal cannot predict after it has fitted a coefficient of exactly 0.
                with suppress(ValueError):
                    served[delay][rows] = model.predict(values[rows])
    return served


def _online_platt(stream, feature, delays):
    """One online Newton step for each row, from the line that changes nothing."""
    rows = np.column_stack([feature, np.ones(len(feature))])
    lines = np.empty((len(rows) + 1, 2))
    lines[0] = line = np.array([1.0, 0.0])
    inverse = np.eye(2) / CURVATURE
    for index, (row, label) in enumerate(zip(rows, stream.labels, strict=True), start=1):
        gradient = (expit(line @ row) - label) * row
        direction = inverse @ gradient
        inverse -= np.outer(direction, direction) / (1 + gradient @ direction)
        line = line - RATE * inverse @ gradient
        lines[index] = line = line / max(1, np.hypot(*line) / RADIUS)
    return {delay: expit(np.vecdot(lines[_rows_known(stream, delay)], rows)) for delay in delays}

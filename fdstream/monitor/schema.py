"""The columns of `out.metrics`."""

import pyarrow as pa

from fdstream.parse.output_columns import MODEL_TIME

QUALITIES = ("log_loss", "brier", "calibration_error", "predicted_over_observed")
_FLAGS = ("inverted", "stale", "miscalibrated", "feed_dead")

_TIME = pa.timestamp("us", "UTC")
_FIGURES = (
    "positives",
    "prevalence",
    *(name + side for name in QUALITIES for side in ("_before", "")),
    *("auc", "auc_low", "auc_high"),
    *("alpha", "beta", "mu", "temperature", "threshold"),
    "score_drift",
    "model_age_seconds",
)

SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        ("window_start", _TIME),
        ("window_end", _TIME),
        *((name, pa.int64()) for name in ("rows", "served", "labelled", "judged")),
        *((name, pa.float64()) for name in _FIGURES),
        (MODEL_TIME, _TIME),
        *((name, pa.bool_()) for name in _FLAGS),
    ]
)

"""The HTML report: its figures, its text, and inputs that leave little to draw."""

import base64
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import log_loss, roc_auc_score

from fdstream.cli import main
from fdstream.io.files import Files
from fdstream.monitor import Quality
from fdstream.parse.event_reader import EventReader
from fdstream.report import data
from fdstream.report.points import level_points, reliability_points
from fdstream.settings import Settings


def calibrated(rows=3000, mean=-1.0):
    rng = np.random.default_rng(0)
    margin = rng.normal(mean, 1.5, rows)
    return pd.DataFrame(
        {
            "timestamp": pd.date_range("2026-01-01", periods=rows, freq="min"),
            "score": expit(margin + 1),
            "label": (rng.random(rows) < expit(margin)).astype(float),
            "probability": np.where(np.arange(rows) < 100, np.nan, expit(margin)),
        }
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.charts = set(), "", []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                svg = base64.b64decode(
                    value.removeprefix("data:image/svg+xml;base64,"), validate=True
                )
                self.charts.append(" ".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += f" {data}"


@pytest.fixture
def report(tmp_path):
    def run(frame, *flags):
        frame.to_parquet(source := tmp_path / "out.parquet")
        assert main(["report", str(source), "-o", str(tmp_path / "page.html"), *flags]) == 0
        return Page(tmp_path / "page.html")

    return run


def report_data(frame, tmp_path, **settings):
    frame.to_parquet(path := tmp_path / "out.parquet")
    return data.ReportData(EventReader(Files([str(path)]).batches, Settings(**settings)))


def test_the_page_holds_its_charts_and_the_right_figures(report):
    frame = calibrated()
    page, judged = report(frame), frame[100:]
    before, after = (log_loss(judged.label, judged[name]) for name in ("score", "probability"))
    assert f"cut the log loss by {1 - after / before:.1%}" in page.text
    assert f"{before:.4f} {after:.4f}" in page.text
    assert f"{roc_auc_score(frame.label, frame.score):.3f}" in page.text
    assert len(page.charts) == 4
    assert not page.tags & {"script", "link"}


def test_keys_and_column_names_stay_text(report):
    keys = ["<script>x</script>", r"$\frac$ and $5", "東京\x07", ""]
    frame = calibrated().assign(**{"_<u>&": np.resize(keys, 3000)})
    page = report(frame, "--key", "_<u>&")
    assert not page.tags & {"script", "u"}
    for shown in (*keys[:2], r"東京\x07", "(blank)"):
        assert shown in page.text
        assert f"_<u>&: {shown}" in page.charts[1]
        assert f"_<u>&: {shown}" in page.charts[3]


@pytest.mark.parametrize(
    ("change", "flags", "says", "charts"),
    [
        ({"score": lambda f: -1e300 * f.score}, [], "less log loss than always", 4),
        ({"b": 1.0}, ["--score", "score", "--score", "b"], "ensemble's probability", 4),
        ({"probability": np.nan}, [], "No probability was served", 2),
        ({"b": 1.0, "probability": np.nan}, ["--score", "score", "--score", "b"], "No prob", 0),
        ({"label": np.nan}, [], "has a label yet", 0),
        ({"label": 0.0, "score": 7.0}, ["--timestamp", "none"], "of one class", 2),
    ],
)
def test_unusual_input_gets_a_page_that_says_so(report, change, flags, says, charts):
    page = report(calibrated(600).assign(**change), *flags)
    assert says in page.text
    assert len(page.charts) == charts
    assert not re.search(r"\b(nan|None|inf)\b", page.text)


def test_many_keys_and_windows_leave_bounded_sums_that_add_up(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "_CHUNK_ROWS", 1000)
    frame = calibrated(80_000).assign(key=np.arange(80_000) % 600)
    found = report_data(frame, tmp_path, key="key", window="1m")
    assert (len(found.keys), len(found.periods)) == (501, 40)
    assert sum(key.rows for key in found.keys) == 80_000
    assert sum(period.rows for period in found.periods) == found.totals.rows == 79_900
    expected = log_loss(frame.label[100:], frame.probability[100:])
    assert found.totals.after.log_loss == pytest.approx(expected)


def test_silence_counts_as_negative_only_once_it_has_matured(tmp_path):
    frame = calibrated()
    silent = frame.assign(label=frame.label.where(frame.label == 1))
    found = report_data(silent, tmp_path, horizon="10h", silence="negative")
    assert found.totals.after.prevalence == pytest.approx(frame.label[100:-600].mean())


def test_rare_positives_still_give_a_readable_diagram(tmp_path):
    found = report_data(calibrated(200_000, mean=-8), tmp_path)
    key = found.keys[0]
    for points in (
        reliability_points(found.totals.after),
        level_points(key.observed, key.expected),
    ):
        assert len(points.x) >= 8
        assert points.predicted[-1] > 50 * points.predicted[0]
        assert np.mean((points.low < points.predicted) & (points.predicted < points.high)) > 0.8


def test_a_point_has_wilsons_interval():
    quality = Quality()
    quality.add(np.full(50, 0.3), (np.arange(50) < 4).astype(float), np.full(50, 7.0))
    points = reliability_points(quality)
    expected = binomtest(4, 50).proportion_ci(method="wilson")
    assert [*points.low, *points.high] == pytest.approx(expected)


def test_refusals_name_their_cause_and_write_nothing(tmp_path, capsys, monkeypatch):
    source, page = str(tmp_path / "in.csv"), str(tmp_path / "page.html")
    calibrated(200).drop(columns="probability").to_csv(source)
    assert main(["report", source, "-o", page]) == 1
    assert "fdstream calibrate" in capsys.readouterr().err
    assert main(["report", source, "-o", source]) == 1
    assert "is also an input" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["report", source, "-o", page]) == 1
    assert "fdstream[report]" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]

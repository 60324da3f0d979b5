"""What `Calibrate` must do on every runner. A subclass supplies the fixture `runner`."""

from collections import Counter

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from runners import BUNDLE_BASED, script_of
from streams import WINDOW, as_expected, assert_as_expected, expected, make_rows, window_of

import fdstream
from fdstream.beam import Calibrate
from fdstream.io.saves import write_save


def apart(rows, seed=0, longest=25):
    """The rows without their labels; and labels for most, some early, twice or for unknown ids."""
    rng = np.random.default_rng(seed)
    scores = [{name: row[name] for name in row if name != "label"} for row in rows]
    labels = [
        {"id": row["id"], "label": row["label"], "timestamp": row["timestamp"] + int(wait)}
        for row in rows
        for wait in rng.integers(-3, longest, rng.choice(3, p=[0.1, 0.8, 0.1]))
    ]
    labels += [{**label, "id": -label["id"] - 1} for label in labels[::40]]
    return scores, labels


class Conformance:
    lag = 0
    """What this runner needs for in-order rows to be on time."""

    def calibrate(self, **settings):
        return Calibrate(**{"timestamp": None, "window": WINDOW, "max_lag": self.lag, **settings})

    def scores(self, runner, rows, per_step=150, **settings):
        script = script_of(rows, per_step)
        return runner.run(script, lambda p: {"out": (p | self.calibrate(**settings)).scores})["out"]

    @pytest.mark.parametrize("per_step", [70, 5000], ids=["steady", "one jump"])
    def test_keys_gaps_and_a_key_without_labels(self, runner, per_step):
        rows = make_rows(1500, 12, keys=("a", "b", "never"), gaps=(4, 5, 9))
        for row in rows:
            if row["key"] == "never" or window_of(row["timestamp"]) % 12 == 3:
                row["label"] = None
        found = self.scores(runner, rows, per_step, key="key")
        assert_as_expected(found, expected(rows, keyed=True))
        added = {"probability", "calibration_status", "model_time"}
        kept = [{name: row[name] for name in row.keys() - added} for row in found]
        assert sorted(kept, key=lambda row: row["id"]) == rows

    @pytest.mark.parametrize("delay", [15, 125])
    def test_label_delay_and_weights_around_the_epoch(self, runner, delay):
        rows = make_rows(1500, 20, start=-50, seed=1)
        for row in rows:
            row["weight"] = row["id"] % 4 / 2
        found = self.scores(runner, rows, label_delay=delay, weight="weight")
        assert_as_expected(found, expected(rows, lambda row: row["timestamp"] + delay))

    def test_a_timestamp_column_that_trails_the_source(self, runner):
        rows = make_rows(seed=2)
        script = script_of(rows, 60, lambda row: row["timestamp"] + row["id"] % 5)
        transform = self.calibrate(timestamp="timestamp", max_lag=4.5 + self.lag, half_life="30s")
        found = runner.run(script, lambda p: {"out": (p | transform).scores})
        assert_as_expected(found["out"], expected(rows, half_life="30s"))

    def test_later_labels_change_no_earlier_probability(self, runner):
        rows = make_rows(seed=3)
        cut = window_of(rows[500]["timestamp"])
        flipped = [
            {**row, "label": row["label"] ^ (window_of(row["timestamp"]) >= cut)} for row in rows
        ]
        before, found = expected(rows), self.scores(runner, flipped)
        early = [row for row in found if window_of(row["timestamp"]) <= cut]
        assert_as_expected(early, {row["id"]: before[row["id"]] for row in early})
        assert as_expected(found)[rows[-1]["id"]][0] != pytest.approx(before[rows[-1]["id"]][0])

    def test_inexact_sketches_agree_on_average(self, runner):
        rows = make_rows(24_000, 3, seed=4)
        wanted, found = expected(rows), self.scores(runner, rows, 3000)
        misses = [
            abs(row["probability"] - wanted[row["id"]][0]) for row in found if row["probability"]
        ]
        assert len(found) == len(rows) and len(misses) > 15_000
        assert np.mean(misses) < 0.002

    @pytest.mark.parametrize("lag", [0, 25])
    def test_two_share_a_pipeline_and_windows_downstream_lose_nothing(self, runner, lag):
        rows = make_rows(seed=5)

        def build(p):
            first = (p | "First" >> self.calibrate(max_lag=lag + self.lag)).scores
            second = (p | "Second" >> self.calibrate(energy="rank", half_life=None)).scores
            counts = (
                first
                | beam.WindowInto(beam.window.FixedWindows(2))
                | beam.Map(lambda row: (int(row["timestamp"] // 2), 1))
                | beam.GroupByKey()
                | beam.MapTuple(lambda window, ones: (window, sum(ones)))
            )
            return {"first": first, "second": second, "counts": counts}

        found = runner.run(script_of(rows, 220), build)
        assert_as_expected(found["first"], expected(rows))
        assert_as_expected(found["second"], expected(rows, energy="rank", half_life=None))
        assert sorted(found["counts"]) == sorted(
            Counter(row["timestamp"] // 2 for row in rows).items()
        )

    def test_every_row_comes_out_once_with_models_and_metrics(self, runner):
        rows = make_rows(seed=6)
        bad = [{**row, "id": -row["id"] - 1, "score": "n/a"} for row in rows[::100]]

        def build(p):
            out = p | self.calibrate()
            return {
                name: getattr(out, name) for name in ("scores", "rejected", "models", "metrics")
            }

        found = runner.run(script_of(rows + bad), build)
        assert_as_expected(found["scores"], expected(rows))
        assert sorted(letter["row"]["id"] for letter in found["rejected"]) == sorted(
            r["id"] for r in bad
        )
        models = {model.time: model for model in found["models"]}
        assert len(models) == len(found["models"])
        assert max(models) == (window_of(rows[-1]["timestamp"]) + 1) * WINDOW * 10**6
        assert len(found["metrics"]) == 9
        for metrics in found["metrics"]:
            start = metrics["window_start"].timestamp()
            inside = [row for row in found["scores"] if start <= row["timestamp"] < start + WINDOW]
            assert metrics["rows"] == len(inside)
            assert metrics["model_time"] == inside[0]["model_time"]
            if inside[0]["probability"] is not None:
                served = models[int(start) * 10**6].predict([row["score"] for row in inside])
                assert served.tolist() == [row["probability"] for row in inside]
                brier = np.mean([(row["probability"] - row["label"]) ** 2 for row in inside])
                assert metrics["brier"] == pytest.approx(brier)

    @pytest.mark.parametrize(("silence", "horizon"), [("unknown", 20), ("negative", 100)])
    def test_labels_joined_by_id(self, runner, silence, horizon):
        scores, labels = apart(make_rows(1800, 18, keys=("a", "b"), seed=7))
        labels = [label for label in labels if label["label"] or silence == "unknown"]
        settings = {"key": "key", "id": "id", "horizon": horizon, "silence": silence}

        def build(p):
            is_label = p | "Labels" >> beam.Filter(lambda row: "label" in row)
            is_score = p | "Scores" >> beam.Filter(lambda row: "score" in row)
            out = is_score | self.calibrate(labels=is_label, id_buckets=3, **settings)
            return {"scores": out.scores, "metrics": out.metrics}

        found = runner.run(script_of(scores + labels, 250), build)
        tables = pa.Table.from_pylist(scores), pa.Table.from_pylist(labels)
        twin = fdstream.calibrate(tables[0], labels=tables[1], window=WINDOW, **settings)
        assert_as_expected(found["scores"], as_expected(twin.to_pylist()))
        assert sum(row["rows"] for row in found["metrics"]) == len(scores)
        assert sum(row["judged"] for row in found["metrics"]) > 0 or silence == "negative"
        assert sum(row["labelled"] for row in found["metrics"]) > 500

    def test_a_backfill_continues_from_the_last_save(self, runner, tmp_path):
        rows, state = make_rows(keys=("a", "b")), str(tmp_path / "state")
        settings = {"key": "key", "label_delay": 15}

        def build(p):
            if runner.live:
                return {"out": (p | self.calibrate(state=state, **settings)).scores}
            save = (p | self.calibrate(**settings)).save
            return {"out": save | beam.Map(lambda save: write_save(state, save))}

        runner.run(script_of(rows[:650]), build)
        rest = pa.Table.from_pylist(rows[650:])
        found = fdstream.calibrate(rest, window=WINDOW, state=state, **settings).to_pylist()
        wanted = expected(rows, lambda row: row["timestamp"] + 15, keyed=True)
        assert_as_expected(found, {row["id"]: wanted[row["id"]] for row in rows[650:]})


class NeverWaiting:
    """For runners that run live. A subclass supplies the fixture `live_runner`."""

    def test_a_stalled_watermark_holds_no_score_back(self, live_runner):
        rows = make_rows()
        stalled = rows[449]["timestamp"]
        script = [(step, min(mark, stalled)) for step, mark in script_of(rows, 50)]
        # Empty steps are time: for the learner to catch up, and for the last rows to pass.
        idle = [([], stalled)] * (1 if live_runner.options == BUNDLE_BASED else 200)
        script = script[:9] + idle + script[9:] + idle
        transform = Calibrate(window=WINDOW, wait=False)
        found = live_runner.run(script, lambda p: {"out": (p | transform).scores})["out"]
        assert len(found) == len(rows)
        served = [row for row in found if row["model_time"]]
        assert all(row["model_time"].timestamp() <= row["timestamp"] for row in served)
        # Had any row waited, the end of input would have given it a later model.
        assert max(row["model_time"] for row in served) == expected(rows)[449][1]

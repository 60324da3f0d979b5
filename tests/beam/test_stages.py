import apache_beam as beam
import numpy as np
import pytest
from runners import BUNDLE_BASED, FN_API, Runner, script_of
from scipy.stats import rankdata
from streams import WINDOW, make_rows

import fdstream
from fdstream.beam import ApplyModel, SketchFn, WindowStatistics


@pytest.fixture(params=[(FN_API, False), (BUNDLE_BASED, True)], ids=["bounded", "live"])
def runner(request, tmp_path):
    return Runner(request.param[0], tmp_path, live=request.param[1])


def columns(rows):
    return np.array([(row["score"], row["label"]) for row in rows]).T


def test_the_combine_fn_takes_rows_arrays_and_sketches(tmp_path):
    scores, labels = columns(make_rows())
    part = fdstream.ScoreSketch()
    part.add(scores[600:], labels[600:])
    elements = [
        *zip(scores[:300], labels[:300], strict=True),
        (scores[300:600], labels[300:600]),
        part,
    ]
    combine = beam.CombineGlobally(SketchFn()).with_fanout(3)
    script = [([(element, 0) for element in elements], 0)]
    (sketch,) = Runner(FN_API, tmp_path).run(script, lambda p: {"out": p | combine})["out"]
    assert sketch.rank(scores) == pytest.approx((rankdata(-scores) - 0.5) / len(scores))
    assert sketch.positive_weight == labels.sum()


def test_n_and_e_of_each_key_and_window(runner):
    rows = make_rows(keys=("a", "b"))
    statistics = WindowStatistics(window=WINDOW, key="key")
    found = runner.run(script_of(rows), lambda p: {"out": p | statistics})["out"]
    assert len(found) == 18
    for window in found:
        start = window["window_start"].timestamp()
        scores, labels = columns(
            [
                row
                for row in rows
                if row["key"] == window["key"] and 0 <= row["timestamp"] - start < WINDOW
            ]
        )
        assert window["N"] == labels.sum()
        assert window["E"] == pytest.approx(labels @ (rankdata(-scores) - 0.5) / len(scores))


def test_a_fixed_model_keeps_the_rows_windows(runner, tmp_path):
    rows = make_rows(200)
    model = fdstream.fit(*columns(rows))
    model.save(tmp_path / "model.json")

    def build(p):
        out = (
            p
            | beam.WindowInto(beam.window.SlidingWindows(20, 10))
            | ApplyModel(tmp_path / "model.json")
        )
        starts = beam.Map(lambda row, w=beam.DoFn.WindowParam: (row, float(w.start)))
        return {"out": out.scores | starts, "rejected": out.rejected}

    found = runner.run(script_of([*rows, {**rows[0], "score": None}]), build)
    assert (len(found["out"]), len(found["rejected"])) == (400, 2)
    for row, start in found["out"]:
        assert row["probability"] == model.predict(row["score"])
        assert 0 <= row["timestamp"] - start < 20


@pytest.mark.parametrize("stage", ["apply", "statistics"])
def test_a_wrong_column_fails_a_bounded_job(stage, tmp_path):
    rows = make_rows(200)
    model = fdstream.fit(*columns(rows))
    transform = ApplyModel(model, score="p") if stage == "apply" else WindowStatistics(score="p")

    def build(p):
        _ = p | beam.WindowInto(beam.window.FixedWindows(20)) | transform
        return {}

    with pytest.raises(Exception, match=r"no column 'p'.*score"):
        Runner(FN_API, tmp_path).run(script_of(rows), build)

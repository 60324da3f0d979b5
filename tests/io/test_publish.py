"""The latest published model does not go back in time unless it is told to."""

import time
from dataclasses import replace

import apache_beam as beam
import pytest
from command import calibrate, write_rows
from runners import BUNDLE_BASED, FN_API, Runner
from streams import make_rows

import fdstream
from fdstream._base.durations import DAY
from fdstream.beam import PublishModels
from fdstream.io.published import publish, read_latest

NOW = time.time_ns() // 10**9 * 10**6
FITTED = fdstream.fit([1, 2, 3, 4], [0, 1, 0, 1])


def on_day(day, rows=4):
    """A model dated this many days from now."""
    return replace(FITTED, time=NOW + day * DAY, rows=rows)


@pytest.fixture
def folder(tmp_path):
    return str(tmp_path / "models")


def test_only_an_undo_goes_back(folder):
    assert publish(folder, on_day(-1))
    assert not publish(folder, on_day(0), latest=False)
    assert not publish(folder, on_day(-300))
    assert read_latest(folder, None) == on_day(-1)
    assert publish(folder, on_day(-1, rows=5))  # more of the same window
    assert publish(folder, on_day(-300), undo=True)
    assert publish(folder, on_day(-299))
    assert read_latest(folder, None) == on_day(-299)


def test_only_an_undo_rewrites_the_history_behind_the_latest(folder, tmp_path):
    def history():
        return [fdstream.load(path).rows for path in sorted(tmp_path.glob("models/*Z.json"))]

    publish(folder, on_day(-2)), publish(folder, on_day(-1))
    for day in (-3, -2):
        publish(folder, on_day(day, rows=9), latest=False)
    assert history() == [9, 4, 4]
    publish(folder, on_day(-2, rows=9), latest=False, undo=True)
    assert history() == [9, 9, 4]


@pytest.mark.parametrize("day", [-1, 5], ids=["a past window", "a window that is still open"])
@pytest.mark.parametrize("fault", ["damaged", "a year ahead"])
def test_a_faulty_latest_yields_to_a_newer_model_but_not_to_an_old_one(
    fault, day, folder, tmp_path
):
    publish(folder, on_day(-2))
    if fault == "damaged":
        (tmp_path / "models/latest.json").write_text("{")
    else:
        publish(folder, on_day(365))
    assert not publish(folder, on_day(-300))
    assert publish(folder, on_day(day))
    assert read_latest(folder, None) == on_day(day)


@pytest.mark.parametrize("runner", [[], ["--runner", "FnApiRunner"]], ids=["own", "Beam"])
def test_a_backfill_of_old_data_leaves_the_latest(runner, folder, tmp_path):
    publish(folder, on_day(-1))
    source = write_rows(tmp_path / "old.jsonl", make_rows())
    assert calibrate(source, "-o", tmp_path / "o.csv", "--models", folder, *runner) == 0
    assert read_latest(folder, None) == on_day(-1)
    assert len(list(tmp_path.glob("models/*Z.json"))) > 3


@pytest.mark.parametrize("undo", [False, True])
@pytest.mark.parametrize(
    ("options", "live"), [(FN_API, False), (BUNDLE_BASED, True)], ids=["bounded", "live"]
)
def test_the_transform_goes_back_only_on_an_undo(options, live, undo, folder, tmp_path):
    def build(days):
        _ = days | beam.Map(on_day) | PublishModels(folder, undo=undo)
        return {}

    publish(folder, on_day(-1))
    script = [([(day, step)], step) for step, day in enumerate([-30, -10, -20], 1)]
    found = Runner(options, tmp_path, live).run(script, build)
    assert read_latest(folder, None) == on_day(-10 if undo else -1)
    assert bool(found.counter("models_behind_latest")) != undo


def test_a_service_is_told_of_a_missing_folder_and_still_follows_it(folder):
    with pytest.warns(UserWarning, match="there is no folder .*models"):
        latest = fdstream.LatestModel(folder, refresh=0)
    assert latest.model is None
    publish(folder, on_day(-1))
    while latest.model is None:
        time.sleep(0.01)
    with pytest.raises(fdstream.InputError, match="not a folder"):
        fdstream.LatestModel(f"{folder}/latest.json")

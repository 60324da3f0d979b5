"""`Calibrate` beyond the conformance suite: kinds of element, lateness, and its state."""

import typing
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.runners.direct.direct_runner import SwitchingDirectRunner
from apache_beam.runners.portability.prism_runner import PrismRunner
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.display import DisplayData
from apache_beam.typehints.schemas import named_fields_from_element_type
from command import calibrate, write_rows
from runners import BUNDLE_BASED, FN_API, Runner, script_of
from streams import WINDOW, assert_as_expected, expected, make_rows, shuffled, window_of

import fdstream
from fdstream.beam import Calibrate, PublishModels, row_batches
from fdstream.beam.plan import Plan
from fdstream.beam.routing import TO_SHARDS, RouteScores
from fdstream.settings import Layout, Settings
from fdstream.streaming.reader import Reader


class Event(NamedTuple):
    id: int
    timestamp: float
    score: float
    label: typing.Optional[int]  # noqa: UP045
    key: str


@pytest.fixture
def batch(tmp_path):
    return Runner(FN_API, tmp_path)


@pytest.fixture
def live(tmp_path):
    return Runner(BUNDLE_BASED, tmp_path, live=True)


def untimed(elements):
    return [([(element, 0) for element in elements], 0)]


def outputs(**settings):
    def build(rows):
        out = rows | Calibrate(window=WINDOW, **settings)
        return {"scores": out.scores, "rejected": out.rejected}

    return build


@pytest.mark.parametrize(("options", "largest"), [(FN_API, 170), (BUNDLE_BASED, 50)])
def test_arrow_batches_stay_batches(options, largest, monkeypatch, tmp_path):
    batch = Runner(options, tmp_path)
    monkeypatch.setattr(row_batches, "_MOST_BYTES", 4000)
    rows = make_rows(keys=("a", "b"))
    table = pa.Table.from_pylist([*shuffled(rows), {**rows[0], "score": None}])
    table = table.set_column(4, "key", table["key"].cast(pa.string_view()))
    found = batch.run(untimed([table[:500], *table[500:].to_batches(170)]), outputs(key="key"))
    assert max(map(len, found["scores"])) < largest
    assert_as_expected(
        pa.Table.from_batches(found["scores"]).to_pylist(), expected(rows, keyed=True)
    )
    assert [letter["row"]["score"] for letter in found["rejected"]] == [None]


@pytest.mark.parametrize("option", ["--direct_num_workers=3", "--direct_runner_bundle_repeat=1"])
def test_the_options_of_the_in_process_runner_change_nothing(option, tmp_path):
    rows = make_rows(keys=("a", "b"))
    found = Runner([*FN_API, option], tmp_path).run(script_of(rows), outputs(key="key"))
    once = {row["id"]: row for row in found["scores"]}  # a repeated bundle is also kept twice
    assert_as_expected(list(once.values()), expected(rows, keyed=True))


def test_schema_rows_keep_their_schema(batch):
    rows = make_rows()

    def build(dicts):
        typed = dicts | beam.Map(lambda row: Event(**row)).with_output_types(Event)
        scores = (typed | Calibrate(window=WINDOW)).scores
        types = dict(named_fields_from_element_type(scores.element_type))
        assert list(types) == [*Event._fields, "probability", "calibration_status", "model_time"]
        assert typing.Any not in types.values()
        return {"out": scores | beam.Reshuffle() | beam.Map(lambda row: dict(row._asdict()))}

    found = batch.run(untimed(rows), build)["out"]
    for row in found:
        row["model_time"] = row["model_time"] and row["model_time"].to_utc_datetime(has_tz=True)
    assert_as_expected(found, expected(rows))


def test_segments_and_ensembles_match_the_plain_function(live):
    rows = [
        {**row, "other": row["score"] + row["id"] % 7 / 4}
        for row in make_rows(keys=("a", "b", "c"))
    ]
    settings = {"score": ["score", "other"], "segment": "key", "negative_sample_rate": 0.5}
    twin = fdstream.calibrate(pa.Table.from_pylist(rows), window=WINDOW, **settings).to_pylist()
    wanted = {row["id"]: (row["probability"], row["model_time"]) for row in twin}
    assert_as_expected(live.run(script_of(rows), outputs(**settings))["scores"], wanted)


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (make_rows(5), {"score": "p"}, "'p'.*timestamp"),
        ([{"score": 1, "label": "spam", "timestamp": 0}], {}, "--positive"),
        (make_rows(5), {"label": "y"}, "'y'.*label"),
        ([(1, 2)], {}, "must be dicts"),
    ],
)
def test_unusable_bounded_input_fails_the_job(batch, rows, settings, cause):
    with pytest.raises(Exception, match=cause):
        batch.run(untimed(rows), outputs(**settings))


def test_a_column_on_live_input_needs_max_lag_and_a_row_far_ahead_is_only_scored(live):
    rows = make_rows(20)
    with pytest.raises(fdstream.InputError, match="max_lag"):
        live.run(script_of(rows), outputs(timestamp="timestamp"))
    script = script_of(rows)
    script[0][0].append(({**rows[0], "timestamp": 9e10}, rows[0]["timestamp"]))
    found = live.run(script, outputs(timestamp="timestamp", max_lag="1s"))
    assert (len(found["scores"]), found["rejected"]) == (21, [])
    assert [row["calibration_status"] for row in found["scores"] if row["timestamp"] == 9e10] == [
        "cold"
    ]


def test_nothing_in_a_live_stream_stops_the_job(live):
    bad = ["text", None, {"score": 1, "label": "spam"}, {"label": 1}]
    found = live.run([([(each, 1) for each in [*bad, {"score": 1}]], 2)], outputs())
    assert len(found["scores"]) == 1
    assert sorted(repr(letter["row"]) for letter in found["rejected"]) == sorted(map(repr, bad))


def test_late_rows_within_and_beyond_the_allowed_lateness(live):
    rows = make_rows(1200, 12)
    on_time, end = rows[:1000], rows[999]["timestamp"]
    late, lost = ({**rows[at], "id": -at} for at in (850, 300))
    script = script_of(on_time)
    script += [([(row, row["timestamp"]) for row in (late, lost)], end), *script_of(rows[1000:])]
    found = live.run(script, outputs(allowed_lateness="25s"))

    (expired,) = (row for row in found["scores"] if row["id"] == lost["id"])
    assert (expired["probability"], expired["calibration_status"]) == (None, "expired")
    # The late label is learned as if it had been known in the window that was open.
    wanted = expected([*rows, late], lambda row: end if row is late else row["timestamp"])
    assert_as_expected([row for row in found["scores"] if row is not expired], wanted)


def test_counters(tmp_path):
    # Not on BundleBasedDirectRunner, which keeps only the counts of each step's first bundle.
    rows = make_rows()
    script = script_of([*rows, {**rows[0], "score": None}])
    found = Runner(FN_API, tmp_path, live=True).run(script, outputs())
    cold = sum(row["probability"] is None for row in found["scores"])
    names = ("rows_ok", "rows_cold", "rows_rejected", "labels_learned")
    assert list(map(found.counter, names)) == [900 - cold, cold, 1, 900]


def test_a_drain_matures_no_silence(live):
    rows = [{**row, "label": row["label"] or None} for row in make_rows(1500, 12)]
    transform = Calibrate(window=WINDOW, horizon="50s", silence="negative")
    models = live.run(script_of(rows), lambda p: {"models": (p | transform).models})["models"]
    assert max(model.time for model in models) == window_of(rows[-1]["timestamp"]) * WINDOW * 10**6


def test_a_live_job_continues_a_backfill_and_publishes(live, tmp_path):
    rows, delay = make_rows(1200, 12), {"label_delay": "15s"}
    source = write_rows(tmp_path / "in.jsonl", rows[:700])
    assert (
        calibrate(
            source, "-o", tmp_path / "o.csv", "--state", tmp_path / "s", "--label-delay", "15s"
        )
        == 0
    )

    def build(p):
        out = p | Calibrate(window=WINDOW, warm_start=tmp_path / "s", **delay)
        _ = out.models | PublishModels(tmp_path / "models")
        return {"scores": out.scores, "models": out.models}

    found, wanted = (
        live.run(script_of(rows[600:]), build),
        expected(rows, lambda r: r["timestamp"] + 15),
    )
    assert_as_expected(found["scores"], {at: wanted[at] for at in range(600, 1200)})
    newest = max(found["models"], key=lambda model: model.time)
    assert fdstream.LatestModel(tmp_path / "models").model == newest
    with pytest.raises(fdstream.InputError, match="window was 10s and is now 1m"):
        live.run(script_of(rows), lambda p: p | Calibrate(window="1m", warm_start=tmp_path / "s"))


def bytes_in(state):
    if isinstance(state, bytes):
        return len(state)
    if isinstance(state, dict):
        return sum(map(bytes_in, state.values()))
    return sum(map(bytes_in, state)) if isinstance(state, list | tuple) else 0


def test_the_state_left_after_four_times_the_windows_is_no_larger(live):
    def left_after(windows):
        rows = [{**row, "score": round(row["score"])} for row in make_rows(20 * windows, windows)]
        build = outputs(allowed_lateness="30s", energy="rank", half_life=None, label_delay="100s")
        stages = live.run(script_of(rows, 100), build).result._evaluation_context
        keyed = stages._transform_keyed_states.values()
        return sum(bytes_in(state.state) for states in keyed for state in states.values())

    assert 1000 < left_after(120) < 1.5 * left_after(30)


def test_one_keys_rows_spread_evenly_over_the_shards():
    settings = Settings(window=WINDOW)
    route = RouteScores(Plan(settings, Layout(shards=4), True, "Calibrate", None), learns=True)
    route.setup()
    route.start_bundle()
    rows, cells = make_rows(400, 1), Counter()
    for bundle in (rows[first : first + 10] for first in range(0, 400, 10)):
        events = Reader.of_scores(settings).read(bundle).events
        routed = route.process(row_batches.RowBatch(row_batches.DICTS, bundle, events, events.time))
        cells.update(each.value.value[0] for each in routed if each.tag == TO_SHARDS)
    assert list(cells.values()) == [10] * 4


@pytest.mark.parametrize("is_bounded", [True, False])
def test_direct_runner_would_choose_prism(is_bounded, monkeypatch, tmp_path):
    class Chosen(BaseException):
        pass

    def chosen(*_):
        raise Chosen

    monkeypatch.setattr(PrismRunner, "run_pipeline", chosen)
    pipeline = beam.Pipeline(SwitchingDirectRunner())
    rows = Runner([], tmp_path, live=not is_bounded).source(pipeline, script_of(make_rows(5)))
    out = rows | Calibrate(labels=rows, id="id", horizon="1d", silence="negative")
    _ = out.metrics, out.models | PublishModels(tmp_path)
    with pytest.raises(Chosen):
        pipeline.run()


def test_display_data_and_assert_that(batch):
    transform = Calibrate(window="2h", key="key")
    shown = {item.key: item.value for item in DisplayData.create_from(transform).items}
    assert (shown["window"], shown["key"], shown["energy"]) == ("2h", "key", "learned")
    with batch.pipeline() as pipeline:
        out = pipeline | beam.Create(make_rows(3)) | transform
        assert_that(out.scores | beam.Map(lambda row: row["id"]), equal_to([0, 1, 2]))


def test_the_live_steps_keep_the_names_that_savepoints_know():
    pipeline = beam.Pipeline(argv=["--runner=PortableRunner", "--streaming"])  # never run
    scores, labels = (pipeline | name >> beam.Impulse() for name in ("Scores", "Labels"))
    scores.is_bounded = labels.is_bounded = False
    joined = {"id": "id", "horizon": "1d", "silence": "negative", "max_lag": "1s"}
    out = scores | Calibrate(labels=labels, **joined)
    _ = out.metrics, out.models | PublishModels("models")
    steps = pipeline.to_runner_api().components.transforms.values()
    golden = Path(__file__).parents[1] / "golden" / "live-steps-1.txt"
    names = sorted(step.unique_name for step in steps if not step.subtransforms)
    assert names == golden.read_text().splitlines()

"""`Calibrate` against a stateful DoFn that holds a river model, on FnApiRunner."""

from functools import partial

import apache_beam as beam
import traffic
from apache_beam.coders import PickleCoder
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec
from river import linear_model
from timing import best_times, duration, machine, print_table, speedup
from traffic import scored_batches

from fdstream.beam import Calibrate

FN_API = ["--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"]
TARGETS = {"dict rows": 2, "Arrow batches": 30}


class RiverFn(beam.DoFn):
    """The usual hand-made solution. It knows nothing of event time, which only helps it here."""

    MODEL = beam.DoFn.StateParam(ReadModifyWriteStateSpec("model", PickleCoder()))

    def process(self, element, state=MODEL):
        row = element[1]
        model = state.read() or linear_model.LogisticRegression()
        features = {"score": row["score"]}
        probability = model.predict_proba_one(features)[True]
        model.learn_one(features, bool(row["label"]))
        state.write(model)
        yield {**row, "probability": probability}


def run(elements, build, options=FN_API):
    """The workers are in this process, so both sides get the rows without `beam.Create`'s cost."""
    traffic.HELD.clear()
    traffic.HELD.extend(elements)
    with beam.Pipeline(argv=options) as pipeline:
        rows = pipeline | beam.Impulse() | beam.FlatMap(traffic.held)
        _ = build(rows) | "Drop" >> beam.Map(lambda _: None)


def river(rows):
    return rows | beam.Map(lambda row: (0, row)) | beam.ParDo(RiverFn())


def ours(rows):
    return (rows | Calibrate()).scores


def transform():
    for count in (1000, 1_000_000, 10_000_000):
        batches = scored_batches(count)
        dicts = [row for batch in batches for row in batch.to_pylist()]
        works = [partial(run, dicts, river), partial(run, dicts, ours), partial(run, batches, ours)]
        peer, *times = best_times(*works, rounds=1 if count > 10**6 else 3)
        for (name, target), seconds in zip(TARGETS.items(), times, strict=True):
            ratio = speedup(peer, seconds, target)
            yield name, f"{count:,}", duration(peer), duration(seconds), ratio


if __name__ == "__main__":
    print(machine("apache-beam", "pyarrow", "river"), end="\n\n")
    print_table(["`Calibrate` on", "rows", "river", "fdstream", "ratio"], transform())

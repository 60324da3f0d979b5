import dataclasses
import json
import random
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from fdstream._base.errors import InputError
from fdstream.io.files import Files
from fdstream.parse.column_paths import has_path, values_at
from fdstream.parse.json_columns import extract
from fdstream.parse.nested_columns import column_at

TYPE = pa.struct(
    {
        "list": pa.list_(pa.struct({"p": pa.float64()})),
        "pair": pa.list_(pa.float64(), 2),
        "map": pa.map_(pa.string(), pa.float64()),
        "by_class": pa.map_(pa.int64(), pa.float64()),
        "dotted.name": pa.float64(),
        "text": pa.string(),
    }
)
ORACLES = {
    "r.list[0].p": lambda r: r["list"][0]["p"],
    "r.list[2].p": lambda r: r["list"][2]["p"],
    "r.list[-1].p": lambda r: r["list"][-1]["p"],
    "r.pair[1]": lambda r: r["pair"][1],
    "r.map.a": lambda r: r["map"]["a"],
    'r["map"]["b c"]': lambda r: r["map"]["b c"],
    "r.by_class[1]": lambda r: r["by_class"][1],
    "r.dotted.name": lambda r: r["dotted.name"],
    "r.text.p[0]": lambda r: json.loads(r["text"])["p"][0],
}


def random_value(rng):
    def maybe(value):
        return value if rng.random() < 0.8 else None

    def entries(keys):
        return {key: maybe(rng.random()) for key in rng.sample(keys, rng.randrange(3))}

    return maybe(
        {
            "list": maybe([maybe({"p": maybe(rng.random())}) for _ in range(rng.randrange(4))]),
            "pair": maybe([rng.random(), maybe(rng.random())]),
            "map": maybe(entries(["a", "b c"])),
            "by_class": maybe(entries([0, 1])),
            "dotted.name": maybe(rng.random()),
            "text": maybe(json.dumps({"p": [rng.random()]})),
        }
    )


@pytest.mark.parametrize("path", ORACLES)
def test_dicts_arrow_and_json_agree_with_plain_indexing(path):
    def oracle(value):
        try:
            return ORACLES[path](value)
        except (TypeError, LookupError):
            return None

    rng = random.Random(0)
    values = [random_value(rng) for _ in range(100)]
    batch, wanted = (
        pa.record_batch({"r": pa.array(values, TYPE)})[7:],
        list(map(oracle, values))[7:],
    )
    rows = [{"r": value} for value in values[7:]]
    assert any(wanted)
    assert values_at(rows, path) == values_at(batch.to_pylist(), path) == wanted
    assert column_at(batch, path).to_pylist() == wanted
    assert extract(pa.array(map(json.dumps, rows)), [path])[path].to_pylist() == wanted


def test_paths_into_rows_and_arrays():
    class Prediction(NamedTuple):
        inference: np.ndarray

    @dataclasses.dataclass
    class Logged:
        prediction: Prediction

    row = {"logged": Logged(Prediction(np.array([[0.25, 0.75]])))}
    assert values_at([row], "logged.prediction.inference[0][1]") == [0.75]
    assert not has_path([row], "logged.prediction.count")
    assert values_at([{"[a]": 1, "a": 2}, {"a": 2}], "[a]") == [1, 2]


def test_a_path_that_no_row_has_is_an_error_unless_its_column_is_blank(tmp_path):
    def require(*rows):
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        Files([str(tmp_path / "a.jsonl")]).require(["outcome.label"])

    require({"outcome": None})
    require({"outcome": {"label": None}})
    require(*[{"other": "x" * 100}] * 200, {"outcome": {"label": 1}})
    with pytest.raises(InputError, match=r"did you mean 'outcome.labels\[0\]'"):
        require({"outcome": None}, {"outcome": {"labels": [1]}})

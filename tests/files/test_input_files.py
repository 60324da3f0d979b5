import csv
import gzip
import json
import os
import pickle
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fdstream._base.errors import InputError, MissingColumnError
from fdstream.io import parquet_input, text
from fdstream.io.files import Files
from fdstream.io.options import FileOptions
from fdstream.parse.internal_columns import UNREADABLE_LINE
from fdstream.parse.rows import parse
from fdstream.settings import Settings


@pytest.fixture
def files(tmp_path):
    def write(name, content, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Files([str(path)], FileOptions(**options))

    return write


def rows_of(files, columns=None):
    return [row for batch in files.batches(columns) for row in batch.to_pylist()]


def scores_of(files, columns=("score",)):
    """Each row's score, or the reason for which it is rejected."""
    found = []
    for batch in files.batches(columns):
        parsed = parse(batch, Settings(timestamp=None), wanted={"scores"})
        scores, reasons = iter(parsed.events.scores), dict(parsed.rejected)
        found += [reasons.get(row) or next(scores) for row in range(len(batch))]
    return found


@pytest.mark.parametrize("block", [1, 50, 10_000])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_csv_agrees_with_the_standard_library(tmp_path, monkeypatch, block, delimiter):
    monkeypatch.setattr(text, "BLOCK", block)
    rng = random.Random(block)
    pieces = ["007", "a", " ", '"', ",", ";", "\n", "\r\n", "é", "NA", "\t", ""]
    rows = [
        [str(i), *("".join(rng.choices(pieces, k=3)) for _ in range(rng.choice([2] * 8 + [1, 3])))]
        for i in range(150)
    ]
    with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["a", "b", "c"], *rows])
    found = rows_of(Files([str(tmp_path / "a.csv")]))
    for row, expected in zip(found, rows, strict=True):
        if len(expected) == 3:
            assert [row["a"], row["b"], row["c"]] == expected
        else:
            assert next(csv.reader([row[UNREADABLE_LINE]], delimiter=delimiter)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "id,score\n1,0.5\n2,1.25",
        "\ufeffid,score\r\n1,0.5\r\n2,1.25\r\n",
        "id,score\r1,0.5\r2,1.25\r",
        "id;score\n1;0,5\n2;1,25\n",
        "id;score\n1;0.5\n2;1.25\n",
        'id,score\n1,"0,5"\n2,"1,25"\n',
        "name, first\tscore\na, b\t0.5\nc, d\t1.25\n",
        " id , score \n 1 , 0.5 \n 2 , 1.25 \n",
        "\n,\nid,score\n\n1,0.5\n,\n  \n , ,\n2,1.25\n\n",
        "id,score\n1,0.5,\n2,1.25,\n",
        "id,score,,\n1,0.5\n2,1.25\n",
        'size 5",score\n5" pipe,0.5\nb,1.25\n',
        '"two\nlines",score\n1,0.5\n2,1.25\n',
        "score\n0.5\n\n1.25\n",
        pytest.param(f"note;score\n{'x' * 200_000};0,5\nb;1,25\n", id="a long cell"),
        "a,a,score\n1,1,0.5\n2,2,1.25\n",
    ],
)
def test_ordinary_csv(files, content):
    assert scores_of(files("a.csv", content)) == [0.5, 1.25]
    assert scores_of(files("a.csv.gz", gzip.compress(content.encode())), None) == [0.5, 1.25]


def test_a_number_is_never_guessed(files):
    other = "score has another decimal mark (see --decimal)"
    assert scores_of(files("a.csv", "id;score\n1;0,5\n2;1.234\n")) == [0.5, other]
    assert scores_of(files("a.csv", 'id,score\n1,"1,234"\n')) == [other]
    assert scores_of(files("a.csv", 'id,score\n1,"1,234"\n', decimal=",")) == [1.234]
    assert scores_of(files("a.csv", 'id,score\n1,"1,234"\n', decimal=".")) == [1234]
    grouped = "id;score\n1;1.234,5\n2;1\u202f234\n3;1.234.567\n4;12.34,5\n5;10\u00b2\n"
    assert scores_of(files("a.csv", grouped))[:3] == [1234.5, 1234, 1234567]
    assert scores_of(files("a.csv", grouped))[3:] == ["score is not a number"] * 2


def test_an_unquoted_comma_does_not_shift_cells(files):
    content = "name,score,label\na,1,\nb,2,\nflat 3,4,5,\n"
    assert scores_of(files("a.csv", content)) == [1, 2, "the line is malformed"]


@pytest.mark.parametrize(
    ("name", "content", "message", "fix"),
    [
        ("a.csv", "id,score\né,1\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        ("a.csv", "id,score\né,1\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        ("a.csv", "id,score\na,1\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        ("a.csv", "\nScores\n\nid;score\na;1\n", "--skip-lines 3", {"skip_lines": 3}),
        ("a.csv", "id:score\na:1\n", "--delimiter", {"delimiter": ":"}),
        ("a.log", '{"score": 1}\n', "--format", {"format": "jsonl"}),
    ],
)
def test_the_error_names_the_flag_that_settles_it(files, name, content, message, fix):
    with pytest.raises(InputError, match=message):
        scores_of(files(name, content))
    assert scores_of(files(name, content, **fix)) == [1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.jsonl", "\n", "is empty"),
        ("a.csv", "score,score\n1,2\n", "more than one column named 'score'"),
        ("a.csv", 'score,note\n1,"open\n2,b\n', "never closed"),
        ("a.csv", "id,Scores\n", "did you mean 'Scores'"),
        ("a.csv", "Score,SCORE\n1,2\n", "no column 'score'"),
        ("a.csv", "A title\nid,Score\n1,2\n", "--skip-lines 1"),
        ("a.jsonl", '{"Score": 1}\n', "did you mean 'Score'"),
        ("a.jsonl", '{"id": "score", "a": {"score": 1}}\n', "columns are 'id', 'a'"),
        ("a.json", '[{"score": 1}]', "not JSON Lines"),
        ("a.json", '{\n "score": 1\n}', "not JSON Lines"),
        ("a.csv.gz", gzip.compress(b"score\n" + b"1\n" * 99_999, mtime=0)[:-9], "truncated"),
        ("a.csv.gz", "score\n1\n", "not gzip"),
        ("a.parquet", "PAR1 and no more", "truncated"),
        ("a.parquet", "", "truncated"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_files(files, name, content, message):
    with pytest.raises(InputError, match=message):
        scores_of(files(name, content))


def test_a_header_in_another_case_never_takes_an_exact_name(files, tmp_path):
    assert scores_of(files("a.csv", "Score,score\n1,2\n")) == [2]
    with pytest.raises(InputError, match="no column 'score'"):
        files("a.csv", "Score\n1\n").require(["Score", "score"])
    files("split/day=1/a.csv", "Day\n2\n")
    assert rows_of(Files([tmp_path / "split"]), ["day", "Day"]) == [{"day": "1", "Day": "2"}]


def test_a_pipe_is_refused_without_being_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(InputError, match=r"read twice.* - "):
        Files([str(tmp_path / "pipe.csv")])


@pytest.mark.parametrize("block", [1, 200, 100_000])
def test_json_lines_give_the_same_rows_in_every_reading(files, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    malformed = "the line is malformed"
    lines = {
        '{"score": 1}': 1,
        '{"score": 0.25, "x": {"a": [1, "b"]}}': 0.25,
        ' {"x": 1, "score": "0.5"} \r': 0.5,
        '{"score": 1, "score": 2}': 2,
        '{"score": 123456789012345678901234567890}': 1.2345678901234568e29,
        '{"score": 3, "x": "\\ud800"}': 3,
        '{"score": NaN}': "score is blank or NaN",
        "{}": "score is blank or NaN",
        '{"score": true}': "score is not a number",
        '{"score": [1]}': 1,
        '{"score": []}': "score is not a number",
        '{"score": 1}{"score": 2}': malformed,
        '{"score": 1,}': malformed,
        '{"score": ': malformed,
        "null": malformed,
    }
    chosen = random.Random(0).choices(list(lines), k=60)
    source = files("a.jsonl", "\n\n".join(chosen))
    assert scores_of(source) == scores_of(source, None) == [lines[line] for line in chosen]


def test_json_keys_may_first_appear_late_and_keep_their_digits(files, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 20_000)
    rows = [{"score": 1}] * 5000 + [{"score": 0.5, "label": True, "id": 2**63 + 1}]
    source = files("a.jsonl", "\n".join(map(json.dumps, rows)))
    found = rows_of(source, ["score", "label", "id"])
    assert found[0] == {"score": 1, "label": None, "id": None}
    assert found[-1] == {"score": 0.5, "label": True, "id": str(2**63 + 1)}
    assert source.columns == ["score", "label", "id"]


def test_several_files_are_one_table(files, tmp_path):
    files("in/part-10.csv", "label,score\n1,10\n")
    files("in/part-2.csv", "score\n2\n")
    files("in/part-3.csv", "score,label\n")
    files("in/part-4.csv", "")
    for clutter in ("_SUCCESS", ".part-2.csv.crc", "README.md", "_temporary/part-1.csv"):
        files(f"in/{clutter}", "score\n0\n", format="csv")
    expected = [{"score": "2", "label": None}, {"score": "10", "label": "1"}]
    for paths in (["in"], ["in/*.csv"], ["in/part-2.csv", "in/"]):
        assert rows_of(Files([f"{tmp_path}/{path}" for path in paths])) == expected
    for path, message in {"in/*.jsonl": "no file matches", "out": "there is no file"}.items():
        with pytest.raises(InputError, match=message):
            Files([str(tmp_path / path)])


@pytest.mark.parametrize(("ending", "content"), [("csv", "a\n1\n"), ("jsonl", '{"a":"1"}')])
def test_hive_folders_are_columns(files, tmp_path, ending, content):
    files(f"in/model=a%2Fb/0.{ending}", content)
    assert rows_of(Files([str(tmp_path / "in")]), ["a", "model"]) == [{"a": "1", "model": "a/b"}]


def test_parts_are_read_apart_and_progress_adds_up(files, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_input, "_PIECE_ROWS", 300)
    monkeypatch.setattr(parquet_input, "_BATCH_ROWS", 64)
    pq.write_table(pa.table({"score": range(1000)}), tmp_path / "a.parquet", row_group_size=150)
    pq.write_table(pa.table({"other": [1, 2]}), tmp_path / "b.parquet")
    files("c.csv.gz", gzip.compress(b"score\n7\n"))
    source, steps = pickle.loads(pickle.dumps(Files([str(tmp_path)]))), []
    batches = [b for part in source.parts for b in source.read(part, ["score"], steps.append)]
    assert len(source.parts) == 6
    assert max(map(len, batches)) == 64
    assert [x for b in batches for x in b["score"].to_pylist()] == [*range(1000), None, None, "7"]
    assert sum(steps) == source.size


def test_damage_inside_a_parquet_file(files, tmp_path):
    pq.write_table(pa.table({"score": range(5000)}), tmp_path / "a.parquet")
    data = (tmp_path / "a.parquet").read_bytes()
    with pytest.raises(InputError, match="damaged"):
        scores_of(files("a.parquet", data[:4] + bytes(100) + data[104:]))


def test_parquet_batches_are_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_input, "_BATCH_BYTES", 100_000)
    pq.write_table(pa.table({"note": ["x" * 1000] * 2000}), tmp_path / "a.parquet")
    batches = list(Files([str(tmp_path)]).batches())
    assert sum(map(len, batches)) == 2000
    assert max(batch.nbytes for batch in batches) < 110_000


@pytest.mark.parametrize(
    "option",
    [{"format": "xlsx"}, {"delimiter": "::"}, {"decimal": ";"}, {"encoding": "zip"}],
    ids=str,
)
def test_options_are_checked(option):
    with pytest.raises(InputError, match=f"{next(iter(option))} must be"):
        FileOptions(**option)


@pytest.mark.parametrize("content", ["id,b\n1,2\n", "id:score\na:1\n", "A title\nid,score\n1,2\n"])
def test_an_error_with_advice_still_names_the_missing_column(tmp_path, content):
    (path := tmp_path / "a.csv").write_text(content)
    with pytest.raises(MissingColumnError) as caught:
        Files([path]).require(["score"])
    assert caught.value.column == "score"

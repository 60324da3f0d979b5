"""Every kind of path on a real S3 server."""

import json
import subprocess
import sys
import uuid
from collections import Counter

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io.filesystems import FileSystems
from command import COMMAND
from deltalake import DeltaTable, write_deltalake
from s3_server import ENVIRONMENT, s3_server

import fdstream
from fdstream import storage
from fdstream.cli import main
from fdstream.io.files import Files

DAY = 86400


@pytest.fixture(scope="module")
def server(server_folder):
    with s3_server() as found:
        yield found


@pytest.fixture
def requests(server):
    return server[1]


@pytest.fixture
def bucket(server, monkeypatch, tmp_path):
    for name, value in {**ENVIRONMENT, "AWS_ENDPOINT_URL": server[0]}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(FileSystems, "_pipeline_options", None)
    monkeypatch.chdir(tmp_path)
    boto3.Session().client("s3").create_bucket(Bucket=(name := uuid.uuid4().hex))
    return f"s3://{name}"


def night(day, rows=400):
    random = np.random.default_rng(day)
    score = random.random(rows)
    times = 1_699_920_000 + DAY * day + np.arange(rows) * (DAY // rows)
    return pa.table({"score": score, "label": random.random(rows) < score, "timestamp": times})


def put(path, table, **options):
    with storage.writing(path) as file:
        pq.write_table(table, file, **options)


def read(path, columns=None):
    return pa.Table.from_batches(Files([path]).batches(columns))


def calibrate(*arguments):
    return main(["calibrate", *arguments, "--window", "6h"])


def expected(*days):
    return fdstream.calibrate(pa.concat_tables(map(night, days)), window="6h")["probability"]


@pytest.mark.parametrize("runner", [[], ["--runner", "FnApiRunner"]], ids=["local", "runner"])
def test_two_nights(bucket, runner, capsys):
    for day in (0, 1):
        bad = night(day).slice(0, 1).set_column(0, "score", [[float("nan")]])
        put(f"{bucket}/in/{day}.parquet", pa.concat_tables([night(day), bad]))
        paths = {"-o": f"out/{day}/", "--state": "state", "--models": "models"}
        paths |= {"--save-model": "m.json", "--metrics": "m.csv", "--rejected": "bad.jsonl"}
        flags = [word for flag, path in paths.items() for word in (flag, f"{bucket}/{path}")]
        assert calibrate(f"{bucket}/in/{day}.parquet", *flags, *runner) == 0
    assert read(f"{bucket}/out")["probability"].equals(expected(0, 1))
    assert len(read(f"{bucket}/bad.jsonl")) == 1
    assert sum(map(int, read(f"{bucket}/m.csv")["rows"].to_pylist())) == 400
    assert not [path for path in storage.list_files(bucket) if ".fdstream" in path]

    answer = fdstream.load(f"{bucket}/m.json").predict(0.7)
    assert fdstream.LatestModel(f"{bucket}/models").predict(0.7) == answer
    assert fdstream.LatestModel(f"{bucket}/none").predict(0.7) is None
    put(f"{bucket}/new.parquet", pa.table({"score": [0.7]}))
    for model in ("models", "models/", "m.json"):
        arguments = [f"{bucket}/new.parquet", "--model", f"{bucket}/{model}", "-o", "a.parquet"]
        assert main(["apply", *arguments]) == 0
        assert read("a.parquet")["probability"].to_pylist() == [pytest.approx(answer)]
    put(f"{bucket}/in/2.parquet", night(2))
    flags = ["-o", f"{bucket}/2.parquet", "--warm-start", f"{bucket}/state", *runner]
    assert calibrate(f"{bucket}/in/2.*", *flags) == 0
    assert read(f"{bucket}/2.parquet")["probability"].equals(expected(0, 1, 2)[800:])
    capsys.readouterr()
    assert main(["inspect", f"{bucket}/state", "--json"]) == 0
    assert "0000000002" in json.loads(capsys.readouterr().out)["path"]


def test_python_and_reports(bucket):
    tables = [fdstream.calibrate(night(day), window="6h", state=f"{bucket}/s") for day in (0, 1)]
    assert pa.concat_tables(tables)["probability"].equals(expected(0, 1))
    model = fdstream.fit([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
    model.save(f"{bucket}/model.json")
    assert fdstream.load(f"{bucket}/model.json").to_json() == model.to_json()
    put(f"{bucket}/in.parquet", night(0))
    flags = ["-o", f"{bucket}/out.csv.gz", "--report", f"{bucket}/report.html"]
    assert calibrate(f"{bucket}/in.parquet", *flags) == 0
    assert b"<html" in storage.read(f"{bucket}/report.html")


def test_beams_options_take_the_place_of_the_environment(bucket, server, monkeypatch):
    write_table(f"{bucket}/t", night(0))
    flags = [f"--s3_endpoint_url={server[0]}", "--s3_region_name=us-east-1"]
    flags += ["--s3_access_key_id=testing", "--s3_secret_access_key=testing"]
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        paths = [f"{bucket}/t", "-o", f"{bucket}/out/", "--state", f"{bucket}/state"]
        command = [*COMMAND, "calibrate", *paths, "--window", "6h", "--runner", "FnApiRunner"]
        subprocess.run([*command, *flags], check=True)
    assert read(f"{bucket}/out")["probability"].equals(expected(0))


@pytest.mark.parametrize(
    "path", ["t", "t/", "t/day=*", "t/day=*/", "t/*/*.parquet", "t/**/*.parquet", "t/**.parquet"]
)
def test_folders_and_patterns(bucket, path):
    for folder in ("t/day=1", "t/day=2", "t/_temporary/0/day=1", "t2/day=3"):
        put(f"{bucket}/{folder}/a.parquet", pa.table({"n": [1]}))
    assert read(f"{bucket}/{path}").to_pydict() == {"n": [1, 1], "day": ["1", "2"]}


def write_table(url, rows, **options):
    write_deltalake(url, rows, storage_options={"AWS_ALLOW_HTTP": "true"}, **options)


def test_nights_on_a_delta_table_that_is_compacted(bucket, capsys):
    table, flags = f"{bucket}/lake/t", ["-o", "out.parquet", "--state", f"{bucket}/state"]
    for day in range(3):
        rows = night(day).append_column("p", pa.repeat("a b", 400))
        write_table(table, rows, mode="append", partition_by="p")
        DeltaTable(table, storage_options={"AWS_ALLOW_HTTP": "true"}).optimize.compact()
        assert calibrate(table, *flags) == 0
    found = read("out.parquet").sort_by("timestamp")["probability"]
    assert found[800:].equals(expected(0, 1, 2)[800:])
    for path in ("lake", "lake/t/p=a%20b", "lake/t/p=*/*.parquet"):
        assert len(read(f"{bucket}/{path}")) == 1200
    assert calibrate("out.parquet", "-o", f"{table}/new/") == 1
    assert "inside the Delta table" in capsys.readouterr().err


def test_parquet_fetches_about_the_columns_that_are_read(bucket, requests):
    columns = dict(zip("abcdefgh", np.random.default_rng(0).random((8, 600_000)), strict=True))
    put(f"{bucket}/a.parquet", pa.table(columns), use_dictionary=False)
    requests.clear()
    assert np.array_equal(read(f"{bucket}/a.parquet", ["c"])["c"], columns["c"])
    assert sum(request.sent for request in requests) < 1.7 * columns["c"].nbytes


def test_long_text_is_fetched_once_in_few_requests(bucket, requests):
    data = b"n\n" + b"1234567\n" * 1_000_000
    storage.write_atomically(f"{bucket}/a.csv", data)
    requests.clear()
    assert len(read(f"{bucket}/a.csv")) == 1_000_000
    assert len(requests) < 30 and sum(request.sent for request in requests) < 1.1 * len(data)


def test_small_files_take_one_request_each(bucket, requests):
    for day in range(30):
        put(f"{bucket}/in/day={day}/a.parquet", night(day, 10))
    requests.clear()
    assert calibrate(f"{bucket}/in", "-o", "out.csv", "--state", "state") == 0
    counts = Counter(request.path for request in requests)
    assert [count for path, count in counts.items() if path.endswith(".parquet")] == [1] * 30
    assert len(requests) < 40


def test_a_file_that_is_replaced_between_readings(bucket):
    put(f"{bucket}/a.parquet", night(0, 86400))
    files = Files([f"{bucket}/a.parquet"])
    put(f"{bucket}/a.parquet", night(1, 86400))
    with pytest.raises(fdstream.InputError, match="replaced while it was being read"):
        list(files.batches())


def test_a_failed_write_changes_nothing(bucket):
    storage.write_atomically(f"{bucket}/a", b"old")
    with pytest.raises(ZeroDivisionError), storage.writing(f"{bucket}/a") as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert [storage.read(path) for path in storage.list_files(bucket)] == [b"old"]


def test_errors_name_their_cause(bucket, capsys, monkeypatch):
    put(source := f"{bucket}/a.parquet", night(0))
    for arguments, cause in [
        (["s3://absent/a.csv", "-o", "a.csv"], "there is no bucket absent"),
        ([source, "-o", "s3://absent/a.csv"], "there is no bucket absent"),
        ([source, "-o", "a.csv", "--warm-start", "s3://absent/s"], "there is no bucket absent"),
        ([f"{bucket}/b.csv", "-o", "a.csv"], "there is no file or directory"),
        ([f"{bucket}/*.csv", "-o", "a.csv"], "no file matches"),
        ([source, "-o", source], "is also an input"),
        (["s3a://absent/a.csv", "-o", "a.csv"], "write it as s3://"),
    ]:
        assert calibrate(*arguments) == 1
        assert cause in capsys.readouterr().err
    with pytest.raises(fdstream.InputError, match="there is no bucket absent"):
        fdstream.LatestModel("s3://absent/models")

    name = bucket.removeprefix("s3://")
    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:*"}
    policy = {"Statement": [denial | {"Resource": f"arn:aws:s3:::{name}/*"}]}
    boto3.Session().client("s3").put_bucket_policy(Bucket=name, Policy=json.dumps(policy))
    for arguments in ([source, "-o", "a.csv"], ["a.csv", "-o", f"{bucket}/b.csv"]):
        assert calibrate(*arguments) == 1
        assert "access is denied" in capsys.readouterr().err

    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")  # so that no client is kept
    with pytest.raises(fdstream.InputError, match=r"fdstream\[aws\]"):
        fdstream.load(f"{bucket}/model.json")

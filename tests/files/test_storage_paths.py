import os
import stat

import pyarrow as pa
import pytest
from apache_beam.io.filesystem import FileMetadata
from apache_beam.io.localfilesystem import LocalFileSystem

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.files import Files
from fdstream.io.output import open_output
from fdstream.storage.atomic import replacing

SCHEME = "folder://"


class FolderFileSystem(LocalFileSystem):
    """Beam's local file system behind URLs, so that they are tested without a cloud."""

    @classmethod
    def scheme(cls):
        return SCHEME.removesuffix("://")

    def _path_open(self, path, *args, **kwargs):
        return super()._path_open(local(path), *args, **kwargs)

    def create(self, path, *args, **kwargs):
        return super().create(local(path), *args, **kwargs)

    def _list(self, prefix):
        for found in super()._list(local(prefix)):
            yield FileMetadata(SCHEME + found.path, found.size_in_bytes)

    def exists(self, path):
        return os.path.isfile(local(path)) or path.startswith("/")

    def size(self, path):
        return super().size(local(path))

    def rename(self, sources, targets):
        super().rename(list(map(local, sources)), list(map(local, targets)))

    def delete(self, paths):
        os.remove(local(*paths))


def local(path):
    return path.removeprefix(SCHEME)


@pytest.fixture(params=["", SCHEME], ids=["local", "url"])
def folder(request, tmp_path):
    return f"{request.param}{tmp_path}"


def test_write_list_read_delete(folder):
    top, deep = storage.join(folder, "a.json.gz"), storage.join(folder, "deep/b.json")
    for path in (top, deep, top):
        storage.write_atomically(path, b"data")
    assert storage.list_files(folder) == [top, deep]
    assert storage.glob(storage.join(folder, "*.gz")) == [top]
    with storage.open_read(top) as file:
        assert file.read() == b"data"
    storage.delete(top), storage.delete(top)
    assert not storage.exists(top)
    with pytest.raises(FileNotFoundError):
        storage.open_read(top)


def test_a_failed_write_changes_nothing(folder, tmp_path):
    path = storage.join(folder, "a")
    storage.write_atomically(path, b"old")
    with pytest.raises(ZeroDivisionError), storage.writing(path) as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl", "a.parquet", "shards/"])
def test_tables_round_trip(folder, name):
    with open_output(storage.join(folder, name)) as writer:
        writer.write(pa.record_batch({"a": ["x", "y"]}))
    (batch,) = Files([folder]).batches(["a"], progress=lambda size: None)
    assert batch["a"].to_pylist() == ["x", "y"]


def test_a_trial_write_leaves_no_file(folder, tmp_path):
    (tmp_path / "file").touch()
    for is_folder in (False, True):
        storage.check_writable(storage.join(folder, "new"), is_folder)
        with pytest.raises(InputError, match="cannot write"):
            storage.check_writable(storage.join(folder, "file/new"), is_folder)
    assert storage.list_files(folder) == [storage.join(folder, "file")]


def test_an_unknown_scheme():
    with pytest.raises(InputError, match="no installed file system"):
        storage.exists("nothing://a")


def test_replacing_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o600)

"""Clients for S3, GCS and Beam's other file systems, with one set of methods and errors.

Beam's own S3 and GCS file systems make a client for each call and read 16 MB at each seek, so
those two are used through the clients that Beam configures.
"""

import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any, Self

from fdstream._base.errors import InputError
from fdstream.storage.atomic import draft_in

CONNECTIONS = 8
"""Requests at a time. Each client keeps ten connections open."""

_PACKAGES = {"s3": ("boto3", "aws"), "gs": ("google.cloud.storage", "gcp")}


class AccessDeniedError(InputError):
    """The store refused the credentials, or what was asked with them."""


class StoredObject(str):
    """A URL with what its listing said, so that reading it takes no further lookup."""

    size: int
    version: str | int | None
    content: bytes | None = None
    """Set by `storage.prefetch`."""

    def __new__(cls, url: str, size: int, version: str | int | None = None) -> Self:
        self = super().__new__(cls, url)
        self.size, self.version = size, version
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredObject, (str(self), self.size, self.version)


class Store:
    """Any of Beam's file systems."""

    def __init__(self, url: str, options: Any) -> None:
        self._client = _file_system(url)

    def list(self, prefix: str) -> Iterator[StoredObject]:
        try:
            (result,) = self._client.match([f"{glob.escape(prefix)}**"])
        except OSError:
            if self._client.has_dirs() and not self._client.exists(prefix.rpartition("/")[0]):
                return
            raise
        for found in result.metadata_list:
            yield StoredObject(found.path, found.size_in_bytes)

    def stat(self, url: str) -> StoredObject:
        if not self._client.exists(url):
            raise FileNotFoundError
        return StoredObject(url, self._client.size(url))

    def read(self, url: str, span: range | None = None) -> bytes:
        if not isinstance(url, StoredObject):
            self.stat(url)
        with self._client.open(url, compression_type="uncompressed") as file:
            if span is None:
                return bytes(file.read())
            unbuffered = getattr(file, "raw", file)
            unbuffered.seek(span.start)
            return bytes(unbuffered.read(len(span)))

    def upload(self, file: IO[bytes], url: str) -> None:
        # Beam publishes a file when it is closed, even after a failure, so it needs another name.
        draft = draft_in(url.rpartition("/")[0])
        try:
            with self._client.create(draft, compression_type="uncompressed") as target:
                shutil.copyfileobj(file, target)
            self.rename(draft, url)
        except BaseException:
            self.delete(draft)
            raise

    def rename(self, source: str, target: str) -> None:
        self._client.rename([source], [target])

    def delete(self, url: str) -> None:
        if self._client.exists(url):
            self._client.delete([url])

    def delta_options(self, url: str) -> dict[str, str]:
        """What `deltalake`, which has its own clients, needs to reach the same place."""
        return {}


class _S3(Store):
    def __init__(self, url: str, options: Any) -> None:
        if options is None:
            self._client = import_module("boto3").session.Session().client("s3")
        else:
            from apache_beam.io.aws.clients.s3.boto3_client import Client

            self._client = Client(options).client

    def list(self, prefix: str) -> Iterator[StoredObject]:
        bucket, key = _split(prefix)
        paginator = self._client.get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=bucket, Prefix=key):
            for found in page.get("Contents", ()):
                yield StoredObject(f"s3://{bucket}/{found['Key']}", found["Size"], found["ETag"])

    def stat(self, url: str) -> StoredObject:
        found = self._client.head_object(**self._location(url))
        return StoredObject(url, found["ContentLength"], found["ETag"])

    def read(self, url: str, span: range | None = None) -> bytes:
        request = self._location(url)
        if span:
            request["Range"] = f"bytes={span[0]}-{span[-1]}"
        if isinstance(url, StoredObject):
            request["IfMatch"] = str(url.version)
        try:
            return bytes(self._client.get_object(**request)["Body"].read())
        except import_module("botocore.exceptions").HTTPClientError:
            # The client tries a request again, but not a response that is cut short.
            return bytes(self._client.get_object(**request)["Body"].read())

    def upload(self, file: IO[bytes], url: str) -> None:
        # Without threads, so that a save can still be written while the interpreter shuts down.
        config = import_module("boto3.s3.transfer").TransferConfig(use_threads=False)
        self._client.upload_fileobj(file, *_split(url), Config=config)

    def rename(self, source: str, target: str) -> None:
        self._client.copy(self._location(source), *_split(target))
        self.delete(source)

    def delete(self, url: str) -> None:
        self._client.delete_object(**self._location(url))

    def delta_options(self, url: str) -> dict[str, str]:
        keys, meta = self._client._get_credentials().get_frozen_credentials(), self._client.meta
        # Unlike boto3, deltalake does not follow a bucket to another region.
        bucket, prefix = _split(url)
        response = self._client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1)
        region = response["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        options = {
            "AWS_ACCESS_KEY_ID": keys.access_key,
            "AWS_SECRET_ACCESS_KEY": keys.secret_key,
            "AWS_SESSION_TOKEN": keys.token,
            "AWS_REGION": region or meta.region_name,
        }
        if not meta.endpoint_url.endswith(".amazonaws.com"):
            options |= {"AWS_ENDPOINT_URL": meta.endpoint_url, "AWS_ALLOW_HTTP": "true"}
        return {name: value for name, value in options.items() if value}

    @staticmethod
    def _location(url: str) -> dict[str, str]:
        return dict(zip(("Bucket", "Key"), _split(url), strict=True))


class _Gcs(Store):
    def __init__(self, url: str, options: Any) -> None:
        from apache_beam.io.gcp.gcsio import GcsIO

        self._client = GcsIO(pipeline_options=options).client
        self._retry = import_module("google.cloud.storage.retry").DEFAULT_RETRY

    def list(self, prefix: str) -> Iterator[StoredObject]:
        bucket, key = _split(prefix)
        for blob in self._client.list_blobs(bucket, prefix=key):
            yield StoredObject(f"gs://{bucket}/{blob.name}", blob.size, blob.generation)

    def stat(self, url: str) -> StoredObject:
        (blob := self._blob(url)).reload()
        return StoredObject(url, blob.size, blob.generation)

    def read(self, url: str, span: range | None = None) -> bytes:
        ends = {"start": span[0], "end": span[-1], "checksum": None} if span else {}
        version = url.version if isinstance(url, StoredObject) else None
        blob = self._blob(url)
        return bytes(blob.download_as_bytes(raw_download=True, if_generation_match=version, **ends))

    def upload(self, file: IO[bytes], url: str) -> None:
        size = os.fstat(file.fileno()).st_size  # with it, a small file takes one request
        self._blob(url).upload_from_file(file, size=size, retry=self._retry)

    def rename(self, source: str, target: str) -> None:
        blob = self._blob(source)
        blob.bucket.copy_blob(blob, blob.bucket, _split(target)[1], retry=self._retry)
        self.delete(source)

    def delete(self, url: str) -> None:
        self._blob(url).delete(retry=self._retry)

    def _blob(self, url: str) -> Any:
        bucket, key = _split(url)
        return self._client.bucket(bucket).blob(key)


_stores: dict[str, tuple[Any, Store]] = {}


@contextmanager
def store_for(url: str, action: str = "read") -> Iterator[Store]:
    """A missing file raises FileNotFoundError, and any other failure InputError."""
    try:
        yield _store(url)
    except InputError:
        raise
    except Exception as error:  # each client has its own errors
        status, reason = _status(error), str(error)
        if "bucket does not exist" in reason or (status == 404 and action == "list"):
            reason = f"there is no bucket {_split(url)[0]}"
        elif status == 404 or isinstance(error, FileNotFoundError):
            if action == "read":
                raise FileNotFoundError(f"no such file: {url}") from error
        elif status in (401, 403):
            reason = f"access is denied; check the credentials and their permissions ({error})"
            raise AccessDeniedError(f"cannot {action} {url}: {reason}") from error
        elif status == 412:
            reason = "it was replaced while it was being read; run again"
        raise InputError(f"cannot {action} {url}: {reason}") from error


def check_scheme(url: str) -> None:
    """Raise InputError unless a client for the URL is installed. Makes no request."""
    if (needed := _PACKAGES.get(url.partition("://")[0])) is None:
        _file_system(url)
        return
    try:
        import_module(needed[0])
    except ImportError as error:
        raise InputError(
            f"{url} needs {needed[0]}; install it with: pip install 'fdstream[{needed[1]}]'"
        ) from error


def use_beam_options(flags: list[str]) -> None:
    """Follow options such as --s3_endpoint_url now, as Beam does once there is a pipeline."""
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.options.pipeline_options import PipelineOptions

    FileSystems.set_options(PipelineOptions(flags))


def _store(url: str) -> Store:
    """A client takes long to make, so it is kept until its settings change or the process forks."""
    scheme, options = url.partition("://")[0], None
    if beam := sys.modules.get("apache_beam.io.filesystems"):
        options = beam.FileSystems._pipeline_options or beam.RuntimeValueProvider.runtime_options
    names = [name for name in os.environ if name.startswith(("AWS_", "STORAGE_EMULATOR"))]
    settings = os.getpid(), options, {name: os.environ[name] for name in names}
    if scheme not in _stores or _stores[scheme][0] != settings:
        check_scheme(url)
        _stores[scheme] = settings, {"s3": _S3, "gs": _Gcs}.get(scheme, Store)(url, options)
    return _stores[scheme][1]


def _status(error: Exception) -> object:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "code", None)


def _file_system(url: str) -> Any:
    from apache_beam.io.filesystems import FileSystems

    try:
        return FileSystems.get_filesystem(url)
    except ValueError as error:
        hint = "write it as s3://" if url.startswith("s3") else "use s3://, gs:// or a local path"
        raise InputError(f"no installed file system reads {url}; {hint}") from error


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key

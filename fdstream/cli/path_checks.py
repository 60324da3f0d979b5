"""Refusing, before any work, an output that cannot be written or that would be read back."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import permutations

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.cli.job import Job
from fdstream.io.addresses import KAFKA, PUBSUB, WATCH, KafkaAddress, is_broker, pubsub_path
from fdstream.io.file_names import is_hidden
from fdstream.io.live import is_appendable
from fdstream.io.locations import Inputs, identities
from fdstream.io.options import FORMATS, FileOptions, format_of
from fdstream.io.output import Output, shard_name
from fdstream.io.paths import refuse_to_overwrite
from fdstream.io.published import LATEST
from fdstream.io.table_formats import Tables
from fdstream.local.outputs import default_path
from fdstream.storage import identity

_A_SAVE = "0000000001.fdstate"


@dataclass(frozen=True)
class _Target:
    """An output that can be written."""

    flag: str
    path: str
    names: Sequence[str] = ()
    """For a directory, examples of the files that are written in it."""
    has_shards: bool = False
    stream: str = "stdout"
    """What the path - stands for."""

    @property
    def files(self) -> list[str]:
        return [storage.join(self.path, name) for name in self.names] or [self.path]

    def __str__(self) -> str:
        where = f"the file on {self.stream}" if self.path == "-" else self.path
        return f"{where} ({self.flag})"


def check_job(
    job: Job,
    options: FileOptions,
    live: bool = False,
    on_cluster: bool = False,
    model: str | None = None,
) -> None:
    """Raise InputError, and make nothing. `model` is the one that `fdstream apply` reads."""
    targets = list(_targets(job, live, trial=not on_cluster))
    any_ending = options.format is not None
    scores, labels = (Inputs(uris or (), any_ending) for uris in (job.input, job.labels))
    dead_letters = [_Target("rejected rows", "-", stream="stderr")] if live else []
    for inputs in (scores, labels, _stored_inputs(job.warm_start, model)):
        _refuse_feedback(targets if job.rejected else targets + dead_letters, inputs)
    _refuse_collisions(targets)
    _refuse_tables([t for t in targets if not (on_cluster and storage.is_url(t.path))])
    if live and (scores.identities & labels.identities or _are_nested(job, scores, labels)):
        raise InputError("scores and labels need different sources, and neither within the other")


def check_report(path: str, inputs: Sequence[str], options: FileOptions) -> None:
    _refuse_feedback([_plain("-o", path)], Inputs(inputs, options.format is not None))


def _targets(job: Job, live: bool, trial: bool) -> Iterator[_Target]:
    """Without `trial`, the paths that only a runner's workers write may be out of our reach."""
    rows = {"-o": job.output, "--rejected": job.rejected, "--metrics": job.metrics}
    for flag, path in rows.items():
        if path is not None:
            with _naming(flag):
                target = _appended(flag, path) if live else _replaced(flag, path, trial)
            yield target
    if not live and job.output != "-":
        defaults = {"rejected": not job.rejected, "rejected-labels": job.labels}
        for what in filter(defaults.get, defaults):
            yield _plain(f"{what} beside -o", default_path(job.output, what), trial=trial)
    if job.report is not None:
        yield _plain("--report", job.report)
    if job.save_model is not None:
        yield _plain("--save-model", job.save_model)
    if job.models is not None:
        yield _plain("--models", job.models, [LATEST, f"key-a/{LATEST}"], trial)
    if job.state is not None:
        yield _plain("--state", job.state, [_A_SAVE])


@contextmanager
def _naming(flag: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error


def _plain(flag: str, path: str, names: Sequence[str] = (), trial: bool = True) -> _Target:
    with _naming(flag):
        storage.check_writable(path, folder=bool(names), trial=trial)
    return _Target(flag, path, names)


def _replaced(flag: str, path: str, trial: bool) -> _Target:
    """Rows from a run over files."""
    if is_broker(path):
        raise InputError(f"only a live job writes to a topic; read a folder as {WATCH}DIR")
    if path == "-":
        return _Target(flag, path)
    is_directory = Output(path).is_directory and not format_of(path)
    storage.check_writable(path, is_directory, trial)
    names = [shard_name(0, format) for format in FORMATS] if is_directory else []
    return _Target(flag, path, names, has_shards=is_directory)


def _appended(flag: str, uri: str) -> _Target:
    """Rows from a live job. A file that is there need only take more, so it may be a pipe."""
    if uri.startswith(KAFKA):
        KafkaAddress.parse(uri)
    elif uri.startswith(PUBSUB):
        pubsub_path(uri, "topics")
    elif is_appendable(uri):
        if os.path.isdir(uri) or not os.access(uri, os.R_OK | os.W_OK):
            storage.check_writable(uri, folder=False)
    elif uri != "-":
        raise InputError(
            f"a live run writes to -, a local .jsonl file, {KAFKA}... or {PUBSUB}...; got {uri}"
        )
    return _Target(flag, uri)


def _stored_inputs(warm_start: str | None, model: str | None) -> Inputs:
    """The save and the models that a run reads."""
    paths = [warm_start] if warm_start and not os.path.isdir(warm_start) else []
    if model:
        paths.append(f"{glob.escape(model)}/**/{LATEST}" if os.path.isdir(model) else model)
    return Inputs(paths, any_ending=False)


def _refuse_feedback(targets: Sequence[_Target], inputs: Inputs) -> None:
    for target in targets:
        if any(inputs.would_read(file, target.stream) for file in target.files):
            raise InputError(
                f"{target} is also an input, or would be once it is written; write to another place"
            )
        if target.has_shards:  # an earlier run's are removed
            refuse_to_overwrite(target.path, inputs.files)


def _refuse_collisions(targets: Sequence[_Target]) -> None:
    for one, other in permutations(targets, 2):
        for file in one.files:
            same = any(identities(file) & identities(its) for its in other.files)
            if same or _is_within(other.path, file):
                raise InputError(f"two outputs collide, {one} and {other}; give each its own")


def _refuse_tables(targets: Sequence[_Target]) -> None:
    tables = Tables()
    for target in targets:
        file = target.files[0]
        if file == "-" or is_broker(file) or is_hidden(os.path.basename(file), is_folder=False):
            continue
        if table := tables.around(file):
            raise InputError(
                f"{target} is inside {table}, whose readers would not see it and whose "
                "maintenance may delete it; write to another place"
            )


def _is_within(path: str, file: str) -> bool:
    """Whether `path` needs a local file to be a directory."""
    if file == "-" or storage.is_url(file):
        return False
    return os.path.commonpath([os.path.realpath(path), identity(file)]) == identity(file)


def _are_nested(job: Job, scores: Inputs, labels: Inputs) -> bool:
    """Whether one stream would read a file that appears in the other's watched directory."""
    return any(
        other.would_read(os.path.join(uri.removeprefix(WATCH), "new.jsonl"))
        for uris, other in ((job.input, labels), (job.labels or (), scores))
        for uri in uris
        if uri.startswith(WATCH)
    )

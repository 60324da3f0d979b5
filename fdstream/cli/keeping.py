"""What a run keeps of its learning: models and saved state."""

import time
from collections.abc import Callable

from fdstream.cli.job import Job
from fdstream.engine import rules
from fdstream.engine.save import Save
from fdstream.io import storage
from fdstream.io.published import publish
from fdstream.io.saves import latest_save, read_save, write_save
from fdstream.model import Model


def starting_point(job: Job) -> str | None:
    """The save that this run continues from."""
    return job.warm_start or (job.state and latest_save(job.state)) or None


def save_last_model(job: Job, model: Model | None) -> list[str]:
    """Write `--save-model`, if it was asked for, and give notes for the summary."""
    if not job.save_model:
        return []
    if model is None:
        return [f"No model was fitted, so {job.save_model} was not written"]
    storage.write_atomically(job.save_model, model.to_json().encode())
    return []


class Keeper:
    def __init__(self, job: Job, live: bool) -> None:
        self._job, self._live = job, live
        self._latest: dict[str | None, Model] = {}
        self._due = time.monotonic() + job.save_seconds
        start = starting_point(job)
        self.save = read_save(start) if start else None
        self.on_model = self._keep_model if job.models or job.save_model else None

    def _keep_model(self, model: Model) -> None:
        """A backfill's old models must not reach a service, so its latest waits for the end."""
        self._latest[model.key] = model
        if self._job.models:
            publish(self._job.models, model, latest=self._live)

    def save_if_due(self, take: Callable[[], Save]) -> bool:
        if due := bool(self._job.state) and time.monotonic() >= self._due:
            self.write(take())
        return due

    def write(self, save: Save) -> None:
        if self._job.state and save.as_of != rules.NEVER:
            write_save(self._job.state, save)
        self._due = time.monotonic() + self._job.save_seconds

    def finish(self) -> list[str]:
        """Write the last models, and give notes for the summary."""
        job = self._job
        if job.models and not self._live:
            for model in self._latest.values():
                publish(job.models, model)
        return save_last_model(job, self._latest.get(None))

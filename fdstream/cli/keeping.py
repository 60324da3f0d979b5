"""What a run keeps of its learning: models and saved state."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from fdstream import storage
from fdstream.cli.job import Job
from fdstream.io.published import publish
from fdstream.local.state import State
from fdstream.model import Model
from fdstream.settings import Settings
from fdstream.streaming.save import Save
from fdstream.streaming.time_histogram import TimeHistogram


def save_last_model(job: Job, model: Model | None) -> list[str]:
    """Write `--save-model`, if it was asked for, and give notes for the summary."""
    if not job.save_model:
        return []
    if model is None:
        return [f"No model was fitted, so {job.save_model} was not written"]
    storage.write_atomically(job.save_model, model.to_json().encode())
    return []


def behind_latest(job: Job, models: int) -> list[str]:
    """A note for the summary, if this many models did not become the latest."""
    return [f"{job.models} has newer models, so its latest was not replaced"] if models else []


def rerun_notes(job: Job, state: State) -> list[str]:
    return [f"The rerun went back to {state.path or 'the very start'}"] if job.rerun else []


class Keeper:
    """Only a live job has no `input_times`."""

    def __init__(
        self,
        job: Job,
        settings: Settings,
        stack: ExitStack,
        input_times: Callable[[], TimeHistogram] | None = None,
    ) -> None:
        self._job, self.settings, self._live = job, settings, input_times is None
        self._latest: dict[str | None, Model] = {}
        self._behind: dict[str | None, bool] = {}
        self._due = time.monotonic() + job.save_seconds
        self.state = State(job.state, settings, stack, job.warm_start, job.rerun, input_times)
        self.on_model = self._keep_model if job.models or job.save_model else None

    def _keep_model(self, model: Model) -> None:
        """A backfill's old models must not reach a service, so its latest waits for the end."""
        self._latest[model.key] = model
        self._publish(model, latest=self._live)

    def _publish(self, model: Model, latest: bool) -> None:
        if self._job.models:
            is_set = publish(self._job.models, model, latest, undo=self.state.goes_back)
            self._behind[model.key] = latest and not is_set

    def save_if_due(self, take: Callable[[], Save]) -> bool:
        if due := bool(self._job.state) and time.monotonic() >= self._due:
            self.write(take())
        return due

    def write(self, save: Save) -> None:
        self.state.write(save)
        self._due = time.monotonic() + self._job.save_seconds

    def finish(self) -> list[str]:
        """Write the last models, and give notes for the summary."""
        for model in () if self._live else self._latest.values():
            self._publish(model, latest=True)
        notes = behind_latest(self._job, sum(self._behind.values()))
        notes += rerun_notes(self._job, self.state)
        if not self._live and self.state.save and "waiting" in self.state.save.live:
            notes.append("Rows that a live job had not served still wait in the saved state")
        return notes + save_last_model(self._job, self._latest.get(None))

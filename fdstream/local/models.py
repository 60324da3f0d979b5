"""Writing a run's models, for `--models` and `--save-model`."""

from fdstream import storage
from fdstream.io.published import publish
from fdstream.local.options import RunOptions
from fdstream.model import Model


class ModelWriter:
    """A backfill's old models must not reach a service, so its latest is set only by `finish`."""

    def __init__(self, job: RunOptions, undo: bool, live: bool) -> None:
        self._job, self._undo, self._live = job, undo, live
        self._last: dict[str | None, Model] = {}
        self._is_behind: dict[str | None, bool] = {}
        self.on_model = self._add if job.models or job.save_model else None

    def finish(self) -> list[str]:
        """Write the last models, and give notes for the summary."""
        for model in () if self._live else self._last.values():
            self._publish(model, latest=True)
        notes = behind_latest(self._job, sum(self._is_behind.values()))
        return notes + save_last_model(self._job, self._last.get(None))

    def _add(self, model: Model) -> None:
        self._last[model.key] = model
        self._publish(model, latest=self._live)

    def _publish(self, model: Model, latest: bool) -> None:
        if self._job.models:
            is_set = publish(self._job.models, model, latest, undo=self._undo)
            self._is_behind[model.key] = latest and not is_set


def save_last_model(job: RunOptions, model: Model | None) -> list[str]:
    """Write `--save-model`, if it was asked for, and give notes for the summary."""
    if not job.save_model:
        return []
    if model is None:
        return [f"No model was fitted, so {job.save_model} was not written"]
    storage.write_atomically(job.save_model, model.to_json().encode())
    return []


def behind_latest(job: RunOptions, models: int) -> list[str]:
    """A note for the summary, if this many models did not become the latest."""
    return [f"{job.models} has newer models, so its latest was not replaced"] if models else []

"""Scoring the rows of one key, window and shard with the model that the learner sends them."""

from collections.abc import Iterable, Iterator

from apache_beam.pvalue import TaggedOutput

from fdstream.beam._runners import Outputs
from fdstream.beam.messages import ROWS, decode_model, parts_of
from fdstream.beam.plan import Plan
from fdstream.beam.row_batches import RowBatch, ScoredBatch
from fdstream.beam.stateful import KeyContext, StatefulStep, take_all
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.history import EXPIRED, WindowModel
from fdstream.streaming.predictions import Predictions

SCORED = "scored"


def _score(shard: bytes, model: WindowModel, data: bytes, settings: Settings) -> ScoredBatch:
    batch = RowBatch.from_bytes(data[len(ROWS) :], settings)
    predictions = Predictions.expired(len(batch.events))
    model.serve(predictions, slice(None), batch.events, settings)
    return ScoredBatch(parts_of(shard)[0], batch, predictions)


def serve_group(group: tuple[bytes, Iterable[bytes]], settings: Settings) -> Iterator[ScoredBatch]:
    """For bounded input. It goes through the group twice rather than hold its rows."""
    model = decode_model(next(each for each in group[1] if not each.startswith(ROWS)))
    for data in group[1]:
        if data.startswith(ROWS):
            yield _score(group[0], model, data, settings)


class LiveServeStep(StatefulStep):
    """Rows wait for the learner's reply and not for the watermark.

    So no race between the two can give a row the wrong model. The only timer clears the state.
    """

    uses_holds = False

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, {SCORED: ScoredBatch})

    def on_message(self, context: KeyContext, data: bytes) -> Outputs:
        is_rows = data.startswith(ROWS)
        if stored := context.header.read():
            if is_rows:
                yield from self._serve(context, decode_model(stored), [data])
            elif decode_model(data).window > decode_model(stored).window:
                context.header.write(data)
            return
        expiry = rules.expiry(self.settings, parts_of(context.key)[1])
        context.set_timer(expiry + self.settings.lag_us)
        if is_rows:
            context.inbox.add(data)
        else:
            context.header.write(data)
            yield from self._serve(context, decode_model(data), take_all(context.inbox))

    def on_timer(self, context: KeyContext) -> Outputs:
        context.header.clear()
        return self._serve(context, EXPIRED, take_all(context.inbox))

    def _serve(self, context: KeyContext, model: WindowModel, batches: list[bytes]) -> Outputs:
        for data in batches:
            yield TaggedOutput(SCORED, _score(context.key, model, data, self.settings))

"""What the sinks of Kafka and Pub/Sub have in common: a limit on the size of a message."""

import logging

from fdstream.io.messages import Sink

_LOG = logging.getLogger(__name__)


class BrokerSink(Sink):
    too_large = 0
    """How many rows were logged instead of written."""

    def _log_too_large(self, topic: object, payload: bytes) -> None:
        """Failing would only meet the same row again after every restart."""
        self.too_large += 1
        _LOG.error("too large for %s, so not written: %s", topic, payload.decode())

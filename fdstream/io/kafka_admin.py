"""What is asked of the brokers before a topic is read or written."""

import logging
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec

from fdstream.io.addresses import KafkaAddress, RefusedError
from fdstream.io.kafka_client import CONNECT_SECONDS, connect, lost_offset, reported
from fdstream.io.messages import saved

_LOG = logging.getLogger(__name__)


class TopicAdmin:
    def __init__(self, address: KafkaAddress) -> None:
        self._address = address
        self._client, self.partitions = connect(AdminClient, address, {})

    def settings(self) -> dict[str, str]:
        """Empty if this user may not look, as the right to read or write does not include that."""
        topic = ConfigResource("topic", self._address.topic)
        (answer,) = self._client.describe_configs([topic], request_timeout=CONNECT_SECONDS).values()
        try:
            return {name: entry.value for name, entry in answer.result().items() if entry.value}
        except KafkaException:
            return {}

    def offsets(self) -> dict[int, range]:
        """Those that each partition still has."""
        places = self._places()
        with reported(self._address):
            first, end = (
                self._client.list_offsets(dict.fromkeys(places, edge))
                for edge in (OffsetSpec.earliest(), OffsetSpec.latest())
            )
            return {
                at.partition: range(first[at].result().offset, end[at].result().offset)
                for at in places
            }

    def position_at(self, time: int) -> Any:
        """The position from which a source reads every message of this time or later."""
        kept, request = self.offsets(), OffsetSpec.for_timestamp(max(time // 1000, 0))
        with reported(self._address):
            answers = self._client.list_offsets(dict.fromkeys(self._places(), request))
            found = {at.partition: answer.result().offset for at, answer in answers.items()}
        offsets = {number: kept[number].stop if at < 0 else at for number, at in found.items()}
        if cut := [number for number, at in offsets.items() if 0 < at == kept[number].start]:
            _LOG.warning(
                "%s: retention may have deleted messages of partitions %s since the save",
                *(self._address, cut),
            )
        return self._position(offsets)

    def first_position(self, group: str | None, at_end: bool) -> Any:
        with reported(self._address):
            committed = {} if group is None else self._committed(group)
        return self._position(_completed(committed, self.offsets(), at_end))

    def start_group(self, group: str, at_end: bool, check: bool, position: Any = None) -> None:
        """Commit an offset for each partition that has none. `check` that no other is lost.

        With a source's `position`, its offsets replace the group's.
        """
        kept, topic = self.offsets(), self._address.topic
        with reported(self._address):
            committed = self._committed(group)
            known = {at[0]: at[1] for at in saved(position, position_name(self._address), [])}
            known = {n: offset for n, offset in (known or committed).items() if n in kept}
            for number, offset in known.items():
                if check and offset < kept[number].start:
                    raise RefusedError(lost_offset(self._address, number))
            if changed := _completed(known, kept, at_end).items() - committed.items():
                places = [TopicPartition(topic, *at) for at in changed]
                answer = self._client.alter_consumer_group_offsets(
                    [ConsumerGroupTopicPartitions(group, places)], request_timeout=CONNECT_SECONDS
                )
                for at in answer[group].result().topic_partitions:
                    if at.error:
                        raise KafkaException(at.error)

    def _position(self, offsets: dict[int, int]) -> Any:
        places = [[number, offset, None, None] for number, offset in offsets.items()]
        return {position_name(self._address): places}

    def _committed(self, group: str) -> dict[int, int]:
        request = [ConsumerGroupTopicPartitions(group, self._places())]
        answer = self._client.list_consumer_group_offsets(request, request_timeout=CONNECT_SECONDS)
        places = answer[group].result().topic_partitions
        return {at.partition: at.offset for at in places if at.offset >= 0}

    def _places(self) -> list[TopicPartition]:
        return [TopicPartition(self._address.topic, number) for number in self.partitions]


def _completed(known: dict[int, int], kept: dict[int, range], at_end: bool) -> dict[int, int]:
    """An offset for every partition. One that is newer than the known ones is read whole."""
    return {n: of.stop if at_end and not known else of.start for n, of in kept.items()} | known


def position_name(address: KafkaAddress) -> str:
    return f"the Kafka topic {address.topic}"

"""Writes values to a pipeline's topics."""

import time
import uuid
from collections.abc import Iterable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from ._chunks import split
from ._deadline import Deadline
from ._kafka_connection import Connection
from .errors import Rejected, StreamerError

_POLL_SECONDS = 0.2
_ANY_PARTITION = -1
_NO_TOPIC = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC}
_TIMED_OUT = {KafkaError._MSG_TIMED_OUT, KafkaError._TIMED_OUT, KafkaError._TRANSPORT}


class Writer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        patience_ms = int(min(max(connection.retry_for, 1) * 1000, 2**31 - 1))
        # The library retries for this long. Repeated and reordered records do no harm.
        defaults = {
            "acks": "all",
            "linger.ms": 0,
            "message.timeout.ms": patience_ms,
            "topic.metadata.propagation.max.ms": min(patience_ms, 3_600_000),
            # A short queue keeps memory low, and a chunk's timeout from running while it waits its turn.
            "queue.buffering.max.messages": 8,
        }
        self._producer = Producer(connection.settings(defaults))
        self._topics_seen: set[str] = set()

    def close(self) -> None:
        self._producer.purge()
        self._producer.flush(0)

    def write(self, topic: str, key: str, value: memoryview, deadline: Deadline) -> tuple[int, int]:
        """Gives the partition and the offset of the record that completes the value."""
        self._await_topic(topic, deadline)
        records = split(value, uuid.uuid4().hex)
        try:
            # The first record fixes the partition, which would move if the topic grew meanwhile.
            first = self._produce(topic, key, _ANY_PARTITION, [next(records)], deadline)
            return max(first + self._produce(topic, key, first[0][0], records, deadline))
        except BaseException:
            self.close()
            raise

    def _await_topic(self, topic: str, deadline: Deadline) -> None:
        patience = Deadline(self._connection.retry_for)
        while topic not in self._topics_seen:
            try:
                seconds = max(1.0, min(5.0, patience.left(), deadline.left()))
                error = self._producer.list_topics(topic, seconds).topics[topic].error
            except KafkaException as failure:
                error = failure.args[0]
            if error is None:
                self._topics_seen.add(topic)
                return
            self._producer.poll(0)
            self._connection.check(topic, error)
            if patience.passed():
                raise self._connection.unavailable(topic, error)
            if deadline.passed():
                raise TimeoutError(f"could not write to {topic} in time: {error.str()}")
            time.sleep(_POLL_SECONDS)

    def _produce(
        self, topic: str, key: str, partition: int, records: Iterable[tuple[bytes, Any]], deadline: Deadline
    ) -> list[tuple[int, int]]:
        positions: list[tuple[int, int]] = []
        errors: list[KafkaError] = []

        def delivered(error: KafkaError | None, message: Any) -> None:
            if error is None:
                positions.append((message.partition(), message.offset()))
            else:
                errors.append(error)

        def check() -> None:
            self._connection.check(topic, errors[0] if errors else None)
            if errors:
                raise self._failure(topic, errors[0])
            if deadline.passed() and len(self._producer):
                raise TimeoutError(f"could not write to {topic} in time")

        for value, headers in records:
            while True:
                try:
                    self._producer.produce(topic, value, key, partition, on_delivery=delivered, headers=headers)
                    break
                except BufferError:
                    self._producer.poll(_POLL_SECONDS)
                except KafkaException as failure:
                    errors.append(failure.args[0])
                check()
        # flush would also wake each of the library's threads.
        while len(self._producer):
            self._producer.poll(_POLL_SECONDS)
            check()
        check()
        return positions

    def _failure(self, topic: str, error: KafkaError) -> StreamerError:
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            return Rejected("too_large", f"{topic} must take records of 1,000,000 bytes: {error.str()}")
        if error.retriable() or error.code() in _NO_TOPIC | _TIMED_OUT:
            return self._connection.unavailable(topic, error)
        return StreamerError(f"cannot write to {topic}: {error.str()}")

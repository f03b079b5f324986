"""Finds and follows the releases in partition 0 of a topic."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from ._chunks import CHUNK_BYTES, Joiner, Record, Value
from ._deadline import Deadline
from ._kafka_connection import Connection
from .errors import NotFound, StreamerError

_POLL_SECONDS = 0.2
_QUERY_SECONDS = 5.0
# After this long with no release, a reader that did not ask where the end is does ask, which reveals an outage.
_READ_ON_SECONDS = 1.0
_NO_TOPIC = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION}
_UNREADABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}


class Reader:
    def __init__(self, connection: Connection, topic: str) -> None:
        self._connection, self._topic = connection, topic
        defaults = {
            # The library demands a group, but partitions are assigned and nothing is committed.
            "group.id": "fedstreamer",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "check.crcs": True,
            # A seek waits for the fetch that is under way.
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
        }
        self._consumer = Consumer(connection.settings(defaults))
        # No value that is complete before the offset _resume has a round above _highest.
        self._resume, self._highest = 0, -1
        # The offset of the consumer's next record, while it is fetching.
        self._position: int | None = None
        # Set if the last call of `newest` skipped no round, and its release was one record.
        self._keeps_up = False

    def close(self) -> None:
        self._consumer.close()

    def newest(self, after: int, deadline: Deadline, *, hurried: bool) -> Value:
        """A hurried call leaves the consumer fetching, so that the next hurried one need not ask where the end is."""
        try:
            found = self._find_newest(after, deadline, hurried)
            self._keeps_up = found.round == after + 1 and len(found.data) <= CHUNK_BYTES
            return found
        except BaseException:
            self._stop()
            raise
        finally:
            if not hurried:
                self._stop()

    def _find_newest(self, after: int, deadline: Deadline, hurried: bool) -> Value:
        found, more = None, True
        if after < self._highest:
            self._resume, self._highest = 0, -1
        elif after == self._highest and hurried and self._position == self._resume:
            found, more = self._wait(after, deadline)
        elif after == self._highest and self._keeps_up and deadline.left() > _READ_ON_SECONDS:
            # The next record is likely the newest, and asking where the end is would cost more than reading it.
            self._stop()
            with suppress(TimeoutError):
                found, more = self._wait(after, Deadline(_READ_ON_SECONDS))
        return self._newest(after, deadline, found) if more or found is None else found

    def _newest(self, after: int, deadline: Deadline, found: Value | None) -> Value:
        while True:
            found = self._catch_up(deadline) or found
            if found is not None and found.round > after:
                return found
            found, more = self._wait(after, deadline)
            if not more:
                return found

    def newer(self, deadline: Deadline | None) -> Value | None:
        """Gives the highest round if no call has found it before. It does not wait for one."""
        try:
            return self._catch_up(deadline)
        finally:
            self._stop()

    def highest(self, deadline: Deadline | None) -> Value | None:
        self._resume, self._highest = 0, -1
        return self.newer(deadline)

    def last_round(self, deadline: Deadline) -> int | None:
        """Gives the round of the last record, without reading the rest of its release."""
        self._stop()
        start, end = self.bounds(deadline)
        try:
            for record in self._records(max(start, end - 1), end):
                if record is not None:
                    return record.round()
                if deadline.passed():
                    break
            return None
        finally:
            self._stop()

    def find(self, round: int) -> Value | None:
        """Gives one round. It reads few records beside that and the highest, however many the topic has."""
        highest = self.highest(Deadline(None))
        if highest is None or highest.round <= round:
            return highest if highest is not None and highest.round == round else None
        start, end = self.bounds(None)
        before = end if highest.hint is None else highest.hint
        try:
            # An old round that a paused owner appended misleads a search that lands on it,
            # so a second search divides elsewhere.
            for divisor in (2, 3):
                first = self._first_from(round, start, before, divisor)
                value = next(self.values(round - 1, first, end, None), None)
                if value is not None and value.round == round:
                    return value
            return None
        finally:
            self._stop()

    def _first_from(self, round: int, low: int, high: int, divisor: int) -> int:
        """Gives the first offset whose key is the round or a later one."""
        # Tasks name recent rounds, so the search starts with short steps back.
        step = divisor
        while low < high:
            middle = max(high - step, low + (high - low) // divisor)
            record = next(filter(None, self._records(middle, middle + 1)), None)
            if record is not None and (record.round() or 0) >= round:
                high, step = middle, step * divisor
            else:
                low = middle + 1
        return low

    def _catch_up(self, deadline: Deadline | None) -> Value | None:
        # A search must not take an old fetch's end for the present one, nor bounds() swallow a record.
        self._stop()
        start, end = self.bounds(deadline)
        if end < self._resume:
            self._resume, self._highest = 0, -1
        return self._search(max(start, self._resume), end)

    def values(self, after: int, start: int, end: int | None, timeout: float | None) -> Iterator[Value]:
        """Yields each round that is higher than all before it."""
        joiner, deadline = Joiner(), Deadline(timeout)
        for record in self._records(start, end):
            if record is None and end is None and deadline.passed():
                raise self._timeout(after)
            if record is not None and (value := joiner.add(record, after)):
                after = value.round
                joiner.forget_through(after)
                yield value
                deadline = Deadline(timeout)

    def end(self, deadline: Deadline) -> int | None:
        """Gives the offset after the last record, or None if there is no such topic."""
        try:
            return self.bounds(deadline, await_topic=False)[1]
        except NotFound:
            return None

    def bounds(self, deadline: Deadline | None, *, await_topic: bool = True) -> tuple[int, int]:
        """Gives the first offset and the end. A missing topic is awaited until the deadline, if there is one."""
        patience = Deadline(self._connection.retry_for)
        while True:
            seconds = max(1.0, min(_QUERY_SECONDS, patience.left(), deadline.left() if deadline else _QUERY_SECONDS))
            error = None
            try:
                error = self._consumer.list_topics(self._topic, seconds).topics[self._topic].error
                if error is None and (offsets := self._consumer.get_watermark_offsets(self._at(0), seconds)):
                    return offsets
            except KafkaException as failure:
                error = failure.args[0]
            self._consumer.poll(0)
            self._connection.check(self._topic, error)
            if error is not None and error.code() in _NO_TOPIC:
                if deadline is None or not await_topic:
                    raise NotFound(f"there is no topic {self._topic} at {self._connection.brokers}")
                patience = Deadline(self._connection.retry_for)
            elif patience.passed():
                raise self._connection.unavailable(self._topic, error)
            if deadline is not None and deadline.passed():
                raise TimeoutError(f"could not read {self._topic} in time: {error.str() if error else 'no answer'}")
            time.sleep(_POLL_SECONDS)

    def _search(self, floor: int, end: int) -> Value | None:
        """Reads back from the end as far as the last hint says, and gives a round above _highest."""
        found, hint, joiner = None, None, Joiner()
        start, step = end, 1
        while start > floor and (hint is None or hint < start):
            start = max(floor, start - step if hint is None else hint)
            joiner, step = Joiner(), step * 2
            for record in filter(None, self._records(start, end)):
                if record.offset == start and (position := record.position()) and position[0] > 1:
                    step = max(position[0] - 1, step if end - start > 2 * position[1] else 1)
                if (value := joiner.add(record)) is None:
                    continue
                if value.hint is not None:
                    hint = max(hint or 0, value.hint)
                if value.round > (self._highest if found is None else found.round):
                    found = value
        self._advance(joiner, end, found)
        return found

    def _wait(self, after: int, deadline: Deadline) -> tuple[Value, bool]:
        """Gives the next round above `after`, and whether more records lie behind it."""
        joiner = Joiner()
        for record in self._records(self._resume, None):
            if record is None:
                if deadline.passed():
                    break
            elif (value := joiner.add(record, self._highest)) is not None:
                self._advance(joiner, record.offset + 1, value)
                if value.round > after:
                    _, end = self._consumer.get_watermark_offsets(self._at(0), cached=True)
                    return value, end > record.offset + 1
        raise self._timeout(after)

    def _advance(self, joiner: Joiner, next_offset: int, found: Value | None) -> None:
        if found is not None:
            self._highest = found.round
        joiner.forget_through(self._highest)
        self._resume = joiner.resume_offset(next_offset)

    def _records(self, start: int, end: int | None) -> Iterator[Record | None]:
        """Yields records up to `end`, and None whenever there is nothing to read."""
        if end is not None and start >= end:
            return
        if start != self._position:
            self._consumer.assign([self._at(start)])
            self._position = start
        patience = Deadline(self._connection.retry_for)
        while True:
            message = self._consumer.poll(_POLL_SECONDS)
            error = None if message is None else message.error()
            if message is not None and error is None:
                record = _record(message)
                self._position = record.offset + 1
                yield record
                if end is not None and record.offset + 1 >= end:
                    return
                patience = Deadline(self._connection.retry_for)
                continue
            if error is not None and error.code() == KafkaError._PARTITION_EOF:
                if end is not None:
                    return
                continue
            if error is not None and error.code() in _UNREADABLE:
                raise StreamerError(f"cannot read {self._topic}: {error.str()}")
            self._connection.check(self._topic, error)
            if end is not None and patience.passed():
                raise self._connection.unavailable(self._topic, error)
            yield None

    def _stop(self) -> None:
        """Otherwise the library would download every release while the device trains."""
        if self._position is not None:
            self._consumer.unassign()
            self._position = None

    def _at(self, offset: int) -> TopicPartition:
        return TopicPartition(self._topic, 0, offset)

    def _timeout(self, after: int) -> TimeoutError:
        return TimeoutError(f"{self._topic} got no release{f' after round {after}' if after >= 0 else ''} in time")


def _record(message: Any) -> Record:
    headers = {name: value or b"" for name, value in message.headers() or ()}
    return Record(message.offset(), message.key(), message.value(), headers)

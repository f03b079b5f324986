"""Reach a pipeline through its Kafka brokers. This needs the `kafka` extra."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from ._client import Client, Receipt
from ._deadline import Deadline
from ._http import File
from ._release import Release, decode_release
from ._task import CheckIn, Task
from .errors import NotFound

try:
    from ._kafka_connection import Connection
    from ._kafka_reader import Reader
    from ._kafka_tasks import Tasks
    from ._kafka_writer import Writer
except ModuleNotFoundError as error:
    raise ImportError(f'{error.name} is missing: run pip install "./clients/python[kafka]" in a clone') from error

__all__ = ["KafkaClient", "read_releases"]

# A device that sends and is back within this time would spend much of a round on finding its place in the topic.
_HURRIED_SECONDS = 0.5
_LOOK_SECONDS = 0.2


class KafkaClient(Client):
    """A device that may talk to the brokers.

    The topics default to `<name>.updates` and `<name>.model`. `config` holds librdkafka settings,
    such as those for TLS and SASL. An outage longer than `retry_for` seconds raises Unavailable,
    except while waiting for a round, which only `timeout` ends. `task` and `enrolment` are as for
    `GatewayClient`.
    """

    def __init__(
        self,
        brokers: str | Sequence[str],
        name: str,
        client_id: str | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        updates_topic: str | None = None,
        model_topic: str | None = None,
        retry_for: float = 300,
        task: File | None = None,
        enrolment: File | None = None,
    ) -> None:
        self.client_id = None if client_id is None else str(client_id)
        self._name = name
        self._connection = Connection(brokers, config, retry_for)
        self._updates_topic = updates_topic or f"{name}.updates"
        self._model_topic = model_topic or f"{name}.model"
        self._reader: Reader | None = None
        self._tasks: Tasks | None = None
        self._writer: Writer | None = None
        # Both count from the last fetch.
        self._sent, self._hurry = False, Deadline(0)
        self._pin(task, enrolment)

    def fetch(self, after: int = -1, *, timeout: float | None = None) -> Release:
        hurried = self._sent and not self._hurry.passed()
        value = self._models().newest(after, Deadline(timeout), hurried=hurried)
        self._sent, self._hurry = False, Deadline(_HURRIED_SECONDS)
        return self._decode(value.data)

    def fetch_round(self, round: int) -> Release:
        if (value := self._models().find(round)) is None:
            raise NotFound(f"{self._model_topic} has no release {round}")
        return self._decode(value.data, round=round)

    def fetch_stable(self) -> Release:
        with closing(Reader(self._connection, f"{self._name}.stable")) as reader:
            value = reader.highest(None)
        if value is None:
            raise NotFound(f"{self._name} has promoted no release")
        return self._decode(value.data, stable=True)

    def _newest_round(self, after: int, deadline: Deadline) -> int:
        return self._models().last_round(deadline) or after

    def _check_in(self, request: CheckIn, wait: float, deadline: Deadline) -> Task:
        client_id = self._own_id()

        def write(value: bytes, deadline: Deadline) -> None:
            self._write(f"{self._name}.checkins", client_id, memoryview(value), deadline)

        self._tasks = self._tasks or Tasks(client_id, self._open_plans(deadline), write)
        return self._tasks.check_in(request, wait, deadline)

    def _open_plans(self, deadline: Deadline) -> Reader:
        """Waits for the topic of tasks. A pipeline that gives out tasks creates it before its first release."""
        topic = f"{self._name}.tasks"
        plans = Reader(self._connection, topic)
        try:
            while plans.end(deadline) is None:
                if self._models().end(deadline) and plans.end(deadline) is None:
                    raise NotFound(f"the pipeline gives out no tasks: there is no topic {topic}")
                if deadline.passed():
                    raise TimeoutError(f"there is still no topic {topic} at {self._connection.brokers}")
                time.sleep(_LOOK_SECONDS)
        except BaseException:
            plans.close()
            raise
        return plans

    def _report(self, body: memoryview) -> None:
        self._write(f"{self._name}.evaluations", self._own_id(), body, Deadline(None))

    def _deliver(self, body: memoryview, client_id: str | None, update_id: str) -> Receipt:
        if client_id is None:
            raise ValueError("an update over Kafka needs a client_id: give one to KafkaClient or to send")
        partition, offset = self._write(self._updates_topic, client_id, body, Deadline(None))
        self._sent = True
        return Receipt(self._updates_topic, partition, offset, update_id, client_id)

    def _own_id(self) -> str:
        if not self.client_id:
            raise ValueError("tasks and reports over Kafka need a client_id: give one to KafkaClient")
        return self.client_id

    def _models(self) -> Reader:
        self._reader = self._reader or Reader(self._connection, self._model_topic)
        return self._reader

    def _write(self, topic: str, key: str, value: memoryview, deadline: Deadline) -> tuple[int, int]:
        self._writer = self._writer or Writer(self._connection)
        return self._writer.write(topic, key, value, deadline)

    def close(self) -> None:
        for side in (self._reader, self._writer, self._tasks):
            if side is not None:
                side.close()
        self._reader = self._writer = self._tasks = None


def read_releases(
    brokers: str | Sequence[str],
    topic: str,
    *,
    after: int = -1,
    follow: bool = True,
    timeout: float | None = None,
    config: Mapping[str, Any] | None = None,
    retry_for: float = 300,
) -> Iterator[Release]:
    """Yields each release above round `after` that an Arrow or JSON topic still holds, once and in order.

    With `follow` it waits for more, and raises TimeoutError if none comes for `timeout` seconds.
    Otherwise it stops at the end that it saw at the start.
    """
    with closing(Reader(Connection(brokers, config, retry_for), topic)) as reader:
        start, end = reader.bounds(Deadline(timeout) if follow else None)
        for value in reader.values(after, start, None if follow else end, timeout):
            yield decode_release(value.data)

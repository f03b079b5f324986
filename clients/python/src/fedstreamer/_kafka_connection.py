"""Settings and error handling that the Kafka reader and writer share."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError

from .errors import Denied, StreamerError, Unavailable

_DENIALS = {
    KafkaError._AUTHENTICATION,
    KafkaError._SSL,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}
# librdkafka gives a login or handshake that was cut off the code of one that was refused. Only its text differs.
_CUT_OFF = re.compile(r"transport failure|disconnected|connection reset|unexpected eof|timed out", re.IGNORECASE)


def _is_denial(error: KafkaError) -> bool:
    if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) and _CUT_OFF.search(error.str()):
        return False
    return error.code() in _DENIALS


class Connection:
    """Collects the errors that librdkafka reports through callbacks."""

    def __init__(self, brokers: str | Sequence[str], config: Mapping[str, Any] | None, retry_for: float) -> None:
        self.brokers = brokers if isinstance(brokers, str) else ",".join(brokers)
        self.retry_for = retry_for
        self._config = dict(config or {})
        self._denial: KafkaError | None = None
        self._trouble: KafkaError | None = None

    def settings(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "bootstrap.servers": self.brokers,
            # The pipeline creates its topics, with the settings that they need.
            "allow.auto.create.topics": False,
            "logger": logging.getLogger("fedstreamer.librdkafka"),
            "log_level": 2,
            **defaults,
            **self._config,
            "error_cb": self._note,
        }

    def _note(self, error: KafkaError) -> None:
        if _is_denial(error):
            self._denial = error
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error

    def check(self, topic: str, error: KafkaError | None) -> None:
        """Raises Denied if the error, or one reported since the last check, is a refusal."""
        denial = error if error is not None and _is_denial(error) else self._denial
        self._denial = None
        if denial is not None:
            raise Denied(f"Kafka at {self.brokers} refused access to {topic}: {denial.str()}")

    def unavailable(self, topic: str, error: KafkaError | None = None) -> StreamerError:
        causes = dict.fromkeys(cause.str() for cause in (error, self._trouble) if cause is not None)
        return Unavailable(f"gave up on {topic} at {self.brokers} after {self.retry_for:g} s: {'; '.join(causes)}")

"""Topics as crashes and takeovers leave them, written record by record."""

import json
import os
import socket
import socketserver
import struct
import threading

import google_crc32c
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from fedstreamer import Denied, StreamerError, Unavailable, _kafka_reader, kafka
from fedstreamer.kafka import KafkaClient, read_releases


def body(round_):
    return json.dumps({"round": round_, "model": {"w": [round_] * 8}}).encode()


def whole(round_, hint=None):
    return [(str(round_), body(round_), {} if hint is None else {"streamer-newest-from": str(hint)})]


def chunks(round_, hint, checksum=None):
    data = body(round_)
    headers = {
        "streamer-id": f"release-{round_}-newest-from-{hint}",
        "streamer-crc32c": checksum or f"{google_crc32c.value(data):08x}",
    }
    pieces = [data[:10], data[10:20], data[20:]]
    return [(str(round_), piece, headers | {"streamer-chunk": f"{i}/3"}) for i, piece in enumerate(pieces, 1)]


@pytest.fixture
def append(brokers, name):
    topic = f"{name}.model"
    # Lingering makes each append one batch, of which a reader sees all or nothing.
    admin = AdminClient({"bootstrap.servers": brokers})
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 10_000})
    admin.create_topics([NewTopic(topic, 1)])[topic].result(60)

    def append(records):
        for key, value, headers in records:
            producer.produce(topic, value, key, 0, headers=headers)
        assert producer.flush(60) == 0

    return append


def test_the_highest_complete_round_wins_and_repeats_are_dropped(project, append):
    junk = [("note", b"hello", {}), ("9", None, {}), ("9", b"x", {"streamer-chunk": "0/0"})]
    shuffled = chunks(2, 1)[::-1]
    append(whole(1, 0) + shuffled[:1] + shuffled + whole(2, 1) + whole(1, 1) + chunks(3, 7)[:2] + junk)
    append(chunks(4, 12, checksum="00000000"))
    client = project.over_kafka()
    assert client.fetch(timeout=60).model["w"].tolist() == [2] * 8

    append(chunks(3, 7)[2:])
    assert client.fetch(2, timeout=60).round == 3
    append(whole(4) + whole(6) + whole(5))
    assert client.fetch(3, timeout=60).round == 6

    topic = f"{project.name}.model"
    assert [release.round for release in read_releases(project.brokers, topic, follow=False)] == [1, 2, 3, 4, 6]
    assert [release.round for release in read_releases(project.brokers, topic, after=3, follow=False)] == [4, 6]


def test_fetching_reads_only_the_end_of_a_long_topic(project, append, monkeypatch):
    read = []
    convert = _kafka_reader._record
    monkeypatch.setattr(_kafka_reader, "_record", lambda message: read.append(message.offset()) or convert(message))
    append([record for round_ in range(1000) for record in chunks(round_, 3 * round_)] + chunks(1000, 3000)[:2])
    client = project.over_kafka()
    assert client.fetch(timeout=60).round == 999
    assert min(read) > 2980

    read.clear()
    append([record for round_ in range(1000, 2000) for record in whole(round_, 2002 + round_)])
    assert client.fetch(999, timeout=60).round == 1999
    assert read == [4001]


@pytest.mark.parametrize("hurried", [True, False])
def test_only_a_hurried_device_keeps_its_place_and_both_get_the_newest(project, append, monkeypatch, hurried):
    monkeypatch.setattr(kafka, "_HURRIED_SECONDS", 600 if hurried else 0)
    admin, updates = AdminClient({"bootstrap.servers": project.brokers}), f"{project.name}.updates"
    admin.create_topics([NewTopic(updates, 1)])[updates].result(60)
    client = project.over_kafka("a")

    def next_round(after, records):
        client.send({"w": 1.0}, round=after + 1)
        append(records)
        return client.fetch(after, timeout=60).round

    append(whole(0, 0))
    assert client.fetch(timeout=60).round == 0
    assert next_round(0, whole(1, 1)) == 1
    assert next_round(1, whole(2, 2)) == 2
    searches, bounds = [], _kafka_reader.Reader.bounds
    monkeypatch.setattr(_kafka_reader.Reader, "bounds", lambda *args: searches.append(1) or bounds(*args))
    assert next_round(2, whole(2, 2) + chunks(3, 4)) == 3
    assert not searches
    assert bool(client._reader._consumer.assignment()) == hurried

    assert next_round(3, whole(4) + whole(6) + whole(5)) == 6
    client.send({"w": 1.0}, round=7)
    with pytest.raises(TimeoutError):
        client.fetch(6, timeout=0)
    assert not client._reader._consumer.assignment()
    assert next_round(6, whole(7)) == 7
    assert client.fetch(timeout=60).round == 7


def test_a_device_that_keeps_up_reads_on_and_one_that_fell_behind_searches(project, append, monkeypatch):
    monkeypatch.setattr(_kafka_reader, "_READ_ON_SECONDS", 30)
    searches, bounds = [], _kafka_reader.Reader.bounds
    monkeypatch.setattr(_kafka_reader.Reader, "bounds", lambda *args: searches.append(1) or bounds(*args))
    client = project.over_kafka()

    def fetch(after, records, timeout=60):
        append(records)
        searches.clear()
        return client.fetch(after, timeout=timeout).round, bool(searches)

    assert fetch(-1, whole(0, 0)) == (0, True)
    assert fetch(0, whole(1, 1)) == (1, False)
    assert fetch(1, whole(2, 2) + whole(3, 3)) == (3, True)
    assert fetch(3, whole(4, 4)) == (4, True)
    assert fetch(4, whole(5, 5), timeout=0) == (5, True)


def test_a_device_that_keeps_up_still_notices_an_outage(project, append, monkeypatch):
    def down(*_):
        raise Unavailable("the broker is down")

    monkeypatch.setattr(_kafka_reader, "_READ_ON_SECONDS", 0)
    append(whole(0, 0))
    client = project.over_kafka()
    assert client.fetch(timeout=60).round == 0
    monkeypatch.setattr(_kafka_reader.Reader, "bounds", down)
    with pytest.raises(Unavailable):
        client.fetch(0, timeout=60)


def test_a_missing_topic_is_named_and_not_created(project):
    client = project.over_kafka("a", retry_for=0)
    with pytest.raises(TimeoutError, match=f"{project.name}.model"):
        client.fetch(timeout=0)
    with pytest.raises(Unavailable, match=f"{project.name}.updates"):
        client.send({"w": 1.0}, round=1)
    with pytest.raises(StreamerError, match="there is no topic"):
        list(read_releases(project.brokers, f"{project.name}.model", follow=False))


def test_settings_reach_the_library_and_a_dead_broker_is_no_success():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        config = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "a",
            "sasl.password": "b",
        }
        client = KafkaClient(address, "example", "a", config=config, retry_for=0)
        with client, pytest.raises(Unavailable, match=f"sasl_ssl://{address}"):
            client.send({"w": 1.0}, round=1)


def test_a_refused_login_is_not_retried(project):
    config = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    client = project.over_kafka("a", config=config | {"sasl.username": "a", "sasl.password": "b"}, retry_for=2)
    # The embedded broker hangs up instead of refusing, which looks like an outage.
    with pytest.raises(Denied if os.environ.get("STREAMER_TEST_BROKERS") else Unavailable, match="(?i)sasl"):
        client.fetch()


@pytest.mark.parametrize("hangs_up_at", ["handshake", "login"])
def test_a_hang_up_during_the_login_is_retried(hangs_up_at):
    api_versions, handshake, authenticate = 18, 17, 36
    offered = [(3, 0, 4), (handshake, 0, 1), (api_versions, 0, 3), (authenticate, 0, 0)]
    answers = {api_versions: b"\0\0\5" + b"".join(struct.pack(">hhhx", *each) for each in offered) + bytes(5)}
    if hangs_up_at == "login":
        answers[handshake] = struct.pack(">hih", 0, 1, 5) + b"PLAIN"
    hang_ups = []

    class Broker(socketserver.StreamRequestHandler):
        def handle(self):
            while size := self.rfile.read(4):
                kind, _, correlation = struct.unpack_from(">hhi", self.rfile.read(int.from_bytes(size, "big")))
                if kind not in answers:
                    hang_ups.append(kind)
                    return
                self.wfile.write(struct.pack(">ii", 4 + len(answers[kind]), correlation) + answers[kind])

    with socketserver.TCPServer(("127.0.0.1", 0), Broker) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
        config |= {"sasl.username": "a", "sasl.password": "b"}
        client = KafkaClient(f"127.0.0.1:{server.server_address[1]}", "example", "a", config=config, retry_for=1)
        with client, pytest.raises(Unavailable):
            client.send({"w": 1.0}, round=1)
        server.shutdown()
    assert hang_ups[0] == (handshake if hangs_up_at == "handshake" else authenticate)

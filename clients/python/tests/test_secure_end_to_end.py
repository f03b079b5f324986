"""Secure aggregation with the real binary as helper, pipeline and gateway, and devices in Python and Go."""

import json
import struct
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from conftest import Project
from fedstreamer import GatewayClient, Rejected, _masking
from fedstreamer._chunks import CHUNK_BYTES
from fedstreamer._secure_task import read_task

from interop.conftest import ROOT, stop

PATIENCE = 120
CLIP = 8


class Deployment(Project):
    """A plain or secure pipeline whose processes log all they can, to files."""

    def __init__(self, streamer, brokers, name, folder, stack):
        super().__init__(streamer, brokers, name, folder, self.start)
        (folder / "logs").mkdir(parents=True)
        self.stack, self.task, self.guarded = stack, None, False

    def start(self, *arguments):
        with open(self.folder / "logs" / arguments[0], "ab") as log:
            command = [self.streamer, *arguments, "--log-level", "debug"]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, cwd=self.folder)
        self.stack.enter_context(process)
        self.stack.callback(stop, process)
        return process

    def serve(self, *arguments):
        """Gives the URL that a server prints."""
        return self.start(*arguments).stdout.readline().decode().split()[-1]

    def command(self, *arguments):
        return subprocess.check_output([self.streamer, *arguments], text=True, cwd=self.folder, timeout=PATIENCE)

    def deploy(self, size, secure, guarded=False, max_weight=4, **sections):
        """With `guarded`, devices need tokens and enrolment, and the helper has TLS and a token."""
        sections |= {"aggregate": {"clip": {"norm": CLIP}, "max_weight": max_weight}, "state": {"dir": "state"}}
        sections["gateway"] = None if guarded else {}
        self.guarded, model = guarded, {"w": np.zeros(size, np.float32)}
        if secure:
            self.configure(model, secure={"task": "task.json", "helper": "https://127.0.0.1"}, **sections)
            sections["secure"] = self.start_helper()
        self.pipeline = self.run(model, **sections)
        self.url = self.serve("gateway", self.config)
        return self

    def start_helper(self):
        keys, flags, section = ["--helper-key", self.command("helper", "keygen", "--dir", "helper")], [], {}
        if self.guarded:
            keys += ["--enrolment-key", self.command("enrol", "keygen", "--key-file", "enrolment.key")]
            tls = self.certificate("helper")
            (self.folder / "token").write_text("the token of the leader\n")
            flags = ["--tls-cert", tls["cert_file"], "--tls-key", tls["key_file"], "--token-file", "token"]
            section = {"token_file": "token", "tls": {"ca_file": tls["cert_file"]}}
        self.task = self.folder / "task.json"
        self.task.write_text(self.command("task", self.config, *keys))
        url = self.serve("helper", "serve", "--dir", "helper", "--task", self.task, "--listen", "127.0.0.1:0", *flags)
        return {"task": "task.json", "helper": url} | section

    def pins(self, client):
        if not (self.task and self.guarded):
            return {"task": self.task} if self.task else {}
        enrolment = self.folder / f"{client}.json"
        enrolment.write_text(self.command("enrol", "device", client, "--key-file", "enrolment.key"))
        return {"task": self.task, "enrolment": enrolment}

    def python_device(self, client, route):
        if route == "kafka":
            return self.stack.enter_context(self.over_kafka(client, **self.pins(client)))
        identity = {"token": self.token(client)} if self.guarded else {"client_id": client}
        return self.stack.enter_context(GatewayClient(self.url, **identity, **self.pins(client)))

    def go_device(self, program, client, route, step, weight):
        flags = {"id": client, "step": step, "weight": weight} | self.pins(client)
        if route == "kafka":
            flags |= {"broker": self.brokers.split(",")[0], "name": self.name}
        else:
            flags |= {"gateway": self.url} | ({"token": self.token(client).strip()} if self.guarded else {})
        process = subprocess.Popen([program, *(f"-{flag}={value}" for flag, value in flags.items())])
        self.stack.callback(stop, process)
        return process

    def release(self, round_):
        with self.over_kafka() as reader:
            return reader.fetch(round_ - 1, timeout=PATIENCE)

    def rounding_error(self):
        """What `check` states for one update, as a norm."""
        summary = json.loads(self.command("check", "--json", self.config))["summary"]
        [line] = [line["text"] for line in summary if line["label"] == "secure"]
        return CLIP * float(line.partition("rounding error of ")[2].split()[0])

    def topics(self):
        """Gives each topic's keys, values and headers, end to end."""
        consumer = Consumer({"bootstrap.servers": self.brokers, "group.id": "search", "enable.partition.eof": True})
        try:
            topics = consumer.list_topics(timeout=PATIENCE).topics
            found = {topic: b"" for topic in topics if topic.startswith(self.name)}
            unread = {(topic, index) for topic in found for index in topics[topic].partitions}
            consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in unread])
            while unread:
                record = consumer.poll(PATIENCE)
                if record.error():
                    assert record.error().code() == KafkaError._PARTITION_EOF
                    unread.discard((record.topic(), record.partition()))
                else:
                    parts = [record.key(), record.value(), *(value for _, value in record.headers() or [])]
                    found[record.topic()] += b"".join(part or b"" for part in parts)
        finally:
            consumer.close()
        return {topic.removeprefix(f"{self.name}."): data for topic, data in found.items()}

    def everything_stored(self):
        """Ends the pipeline, records it, and gives the bytes in each place."""
        stop(self.pipeline)
        self.command("record", self.config, "recording")
        places = self.topics() | {"recording": unpack(self.folder / "recording")}
        for folder in ("state", "logs", *(["helper"] if self.task else [])):
            files = [path for path in (self.folder / folder).rglob("*") if path.is_file()]
            places[f"{folder}/"] = b"".join(path.read_bytes() for path in files)
            assert places[f"{folder}/"]
        return places


def unpack(recording):
    """Joins the members of a zip file, whose Zstandard Python cannot read by itself."""
    data, members, zstandard = recording.read_bytes(), [], 93
    with zipfile.ZipFile(recording) as archive:
        for member in archive.infolist():
            if member.compress_type != zstandard:
                members.append(archive.read(member))
                continue
            start = member.header_offset + 30 + sum(struct.unpack_from("<HH", data, member.header_offset + 26))
            members.append(pa.decompress(data[start:][: member.compress_size], member.file_size, "zstd", asbytes=True))
    return b"".join(members)


@pytest.fixture
def deploy(streamer, brokers, name, tmp_path):
    with ExitStack() as stack:

        def deploy(size, secure, **settings):
            kind = "secure" if secure else "plain"
            deployment = Deployment(streamer, brokers, f"{name}-{kind}", tmp_path / kind, stack)
            return deployment.deploy(size, secure, **settings)

        yield deploy


@pytest.fixture(scope="module")
def go_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "godevice"
    subprocess.run(["go", "build", "-o", program, "./interop/godevice"], cwd=ROOT, check=True)
    return program


def pattern(size):
    """The direction in which the Go device moves too."""
    return np.arange(size) % 7 - 3


def work_to_the_end(deployment, go_program, steps, weights):
    """Runs a device in each language on each route."""

    def work(client, step, weight):
        def train(model, _config):
            return {"w": (model["w"] + step * pattern(len(model["w"]))).astype(np.float32)}, weight, {"loss": 1}

        return client.work(train, timeout=PATIENCE)

    routes = ["gateway", "kafka"]
    go = [deployment.go_device(go_program, f"go-{r}", r, steps[i], weights[i]) for i, r in enumerate(routes)]
    python = [deployment.python_device(f"python-{route}", route) for route in routes]
    with ThreadPoolExecutor() as pool:
        [last] = set(pool.map(work, python, steps[2:], weights[2:]))
    assert [process.wait(PATIENCE) for process in go] == [0, 0]
    return deployment.release(last)


def distance(a, b):
    return np.linalg.norm(a.astype(np.float64) - b)


def test_chosen_devices_with_chunked_updates_and_every_guard_give_the_plain_result(deploy, go_program):
    size, rounds = CHUNK_BYTES // 4 + 1000, 2
    # The last device's change is past the clip, and its weight past the largest.
    steps, weights = [0.001, -0.002, 0.003, 0.02], [3, 4, 2, 9]
    settings = {"goal": 4, "guarded": True, "devices": {"select": {"timeout": "5m"}}, "stop": {"rounds": rounds}}
    plain, secure = deploy(size, False, **settings), deploy(size, True, **settings)
    with ThreadPoolExecutor() as pool:
        expected, got = pool.map(lambda each: work_to_the_end(each, go_program, steps, weights), [plain, secure])

    assert got.round == expected.round == rounds
    assert np.linalg.norm(expected.model["w"]) > 1
    assert distance(got.model["w"], expected.model["w"]) <= rounds * secure.rounding_error()
    assert expected.metrics and not got.metrics


def test_devices_work_through_async_rounds(deploy, go_program):
    # Which devices share a round is a race, so all make the same change.
    rounds = {"mode": "async", "goal": 3, "max_staleness": 2, "staleness": "none"}
    secure = deploy(100, True, rounds=rounds, model={"updates": "deltas"}, devices={"select": {}}, stop={"rounds": 3})
    got = work_to_the_end(secure, go_program, [0.01] * 4, [4] * 4)
    assert got.round == 3
    assert distance(got.model["w"], 3 * 0.01 * pattern(100)) <= 3 * secure.rounding_error()


def test_stale_updates_are_discounted_as_in_a_plain_pipeline(deploy):
    changes = np.random.default_rng(1).normal(0, 0.1, (4, 100)).astype(np.float32)

    def play(secure):
        rounds = {"mode": "async", "goal": 2, "max_staleness": 2}
        deployment = deploy(100, secure, rounds=rounds, model={"updates": "deltas"})
        a, b, c = (deployment.python_device(*device) for device in [("a", "kafka"), ("b", "gateway"), ("c", "kafka")])
        for client in (a, b, c):
            client.fetch(timeout=PATIENCE)
        a.send({"w": changes[0]}, round=1, weight=4)
        b.send({"w": changes[1]}, round=1, weight=2)
        b.fetch(0, timeout=PATIENCE)
        c.send({"w": changes[2]}, round=1, weight=3)
        b.send({"w": changes[3]}, round=2, weight=4)
        return deployment, deployment.release(2).model["w"]

    (_, expected), (secure, got) = play(False), play(True)
    assert distance(got, expected) <= 2 * secure.rounding_error()


# Long enough for a client to quantize.
PLANTED = np.random.default_rng(2).uniform(-0.2, 0.2, 2048).astype(np.float32)
WEIGHT, MAX_WEIGHT = 12345.671875, 20000
METRICS = {"planted_loss": 0.7182818284}


def traces(task=None):
    """Gives the forms in which the planted update might be left somewhere."""
    start = PLANTED[:4]
    forms = {
        "float32": start.tobytes(),
        "float64": start.astype(np.float64).tobytes(),
        "8 bits": np.rint(PLANTED[:16] / np.abs(PLANTED).max() * 127).astype(np.int8).tobytes(),
        "text": f"{PLANTED[0]:.9f}"[:8].encode(),
        "weight": struct.pack("<d", WEIGHT),
        "weight as text": b"12345.67",
        "metric": b"planted_loss",
    }
    if task:
        share = round(WEIGHT / MAX_WEIGHT * task.bound) / task.bound
        steps = np.rint(start.astype(np.float64) * share * 2.0**-task.step_exponent)
        forms["steps"] = steps.astype(f"<i{task.ring_bits // 8}").tobytes()
    return forms


def search(deployment):
    forms = traces(deployment.task and read_task(deployment.task))
    places = deployment.everything_stored()
    return {(place, form) for place, data in places.items() for form, trace in forms.items() if trace in data}


def plant(deployment):
    """Sends the update in each way that a client can, and once more too late."""
    ways = [("kafka", PLANTED, False), ("gateway", PLANTED.astype(np.float64), False), ("gateway", PLANTED, True)]
    clients = [deployment.python_device(f"device-{i}", route) for i, (route, _, _) in enumerate(ways)]
    other = deployment.python_device("other", "kafka")
    for client in (*clients, other):
        client.fetch(timeout=PATIENCE)
    for client, (_, values, quantize) in zip(clients, ways, strict=True):
        client.send({"w": values}, round=1, weight=WEIGHT, metrics=METRICS, quantize=quantize)
    other.send({"w": PLANTED[::-1].copy()}, round=1, weight=WEIGHT / 2)
    deployment.release(1)
    clients[0].send({"w": PLANTED}, round=1, weight=WEIGHT, metrics=METRICS)


def test_a_planted_update_is_nowhere_in_a_secure_pipeline(deploy):
    secure = deploy(len(PLANTED), True, goal=4, max_weight=MAX_WEIGHT)
    plant(secure)
    clear = secure.folder / "update.json"
    clear.write_text(json.dumps({"client_id": "careless", "model": {"w": PLANTED.tolist()}, "weight": WEIGHT}))
    command = [secure.streamer, "produce", "--config", secure.config, clear]
    assert "does not mask" in subprocess.run(command, capture_output=True, text=True, check=False).stderr

    assert secure.release(1).model["w"] @ PLANTED > 0.8 * PLANTED @ PLANTED
    assert search(secure) == set()
    assert {"updates", "answers", "model", "ledger"} <= {topic for topic, data in secure.topics().items() if data}


def test_a_device_with_no_task_is_told_why_and_sends_nothing(deploy):
    secure = deploy(len(PLANTED), True, goal=4, devices={"select": {}})
    for connect in (secure.over_kafka, lambda client: GatewayClient(secure.url, client_id=client)):
        with connect("fetches") as device, pytest.raises(Rejected, match="would send in the clear"):
            device.send({"w": PLANTED}, round=device.fetch(timeout=PATIENCE).round + 1)
        with connect("works") as device, pytest.raises(Rejected, match="would send in the clear"):
            device.work(lambda *_: pytest.fail("it trained"), timeout=PATIENCE)
    with GatewayClient(secure.url, client_id="blind") as device, pytest.raises(Rejected, match="was sent in the clear"):
        device.send({"w": PLANTED}, round=1)
    assert not secure.topics()["updates"]


def test_the_search_finds_it_in_a_plain_pipeline(deploy):
    plain = deploy(len(PLANTED), False, goal=4, max_weight=MAX_WEIGHT)
    as_text = {"client_id": "text", "round": 1, "model": {"w": PLANTED.tolist()}, "weight": WEIGHT}
    plant(plain)
    producer = Producer({"bootstrap.servers": plain.brokers})
    producer.produce(f"{plain.name}.updates", json.dumps(as_text).encode())
    assert producer.flush(PATIENCE) == 0

    found = search(plain)
    assert {form for place, form in found if place == "updates"} == traces().keys()
    assert {("recording", "float32"), ("recording", "weight")} <= found


def test_the_search_finds_it_in_the_state_of_a_round_of_one(deploy):
    plain = deploy(len(PLANTED), False)
    plain.python_device("device", "kafka").send({"w": PLANTED}, round=1)
    plain.release(1)
    assert {"state/", "model"} <= {place for place, _ in search(plain)}


def test_the_search_finds_it_if_devices_leave_out_their_masks(deploy, monkeypatch):
    monkeypatch.setattr(_masking, "add_mask", lambda *_: None)
    secure = deploy(len(PLANTED), True, goal=4, max_weight=MAX_WEIGHT)
    device = secure.python_device("device", "kafka")
    device.fetch(timeout=PATIENCE)
    device.send({"w": PLANTED}, round=1, weight=WEIGHT)
    assert traces(read_task(secure.task))["steps"] in secure.topics()["updates"]

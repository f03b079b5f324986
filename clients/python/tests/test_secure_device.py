"""A device that pins a task, against a leader that says what each test has it say."""

import json
import subprocess
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import fedstreamer
import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from fedstreamer import GatewayClient, Rejected, StreamerError, Unavailable, flower
from fedstreamer._masking import SUITE, Sealer, add_mask, model_digest
from fedstreamer._secure_task import from_base64, read_enrolment, read_task, to_base64
from fedstreamer._update import Column, _serialize, encode
from test_secure_vectors import HELPER, VECTORS

from interop.conftest import ROOT


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        leader = self.server
        round_ = int(parse_qs(urlsplit(self.path).query).get("round", [leader.newest])[0])
        self.answer(200, leader.release(round_), round_)

    def do_POST(self):
        leader, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        leader.posted.append((path, body))
        if path == "/v1/checkin":
            has_task = leader.tasks and b"note" not in body
            self.answer(200, json.dumps(leader.tasks.pop(0) if has_task else {"task": "done", "release": 3}).encode())
        else:
            status, answer = leader.refusals.pop(0) if leader.refusals else (202, {})
            self.answer(status, json.dumps({"topic": "t", "partition": 0, "offset": 0} | answer).encode())

    def answer(self, status, body, round_=0):
        self.send_response(status)
        self.send_header("Streamer-Round", str(round_))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Leader(HTTPServer):
    """Holds the helper's key too, to see what a device has masked."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.folder = f"http://127.0.0.1:{self.server_port}", folder
        self.newest, self.updates, self.enrolment = 3, "values", None
        self.tasks, self.refusals, self.posted = [], [], []
        self.model = lambda round_: {"steps": np.array(77), "w": np.full(2, round_, np.float32)}
        self.pin()

    def pin(self, **settings):
        plain = {"variables": [{"name": "w", "shape": [2]}], "clip": 64, "step_exponent": -18, "max_weight": 4}
        self.task = self.folder / "task.json"
        self.task.write_text(json.dumps(VECTORS["tasks"]["narrow"]["task"] | plain | {"discount": False} | settings))

    def release(self, round_):
        columns = [Column(f"model/{name}", array) for name, array in self.model(round_).items()]
        table = pa.ipc.open_stream(_serialize([Column("round", np.array(round_)), *columns])).read_all()
        table, sink = table.replace_schema_metadata({"streamer.updates": self.updates}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return sink.getvalue().to_pybytes()

    def device(self, *releases, **options):
        client = GatewayClient(self.url, **{"client_id": "a", "task": self.task} | options)
        for round_ in releases:
            client.fetch_round(round_)
        return client

    def received(self):
        """Gives the updates. All else that came must be a check-in that says no more than how a task ended."""
        for path, body in self.posted:
            assert path == "/v1/updates" or json.loads(body).keys() <= {"only", "finished", "gave_up", "relay"}
        return [body for path, body in self.posted if path == "/v1/updates"]

    def unmask(self, body):
        """Gives the client, the round, the model's digest, the change and the weight."""
        table, task = pa.ipc.open_stream(body).read_all(), read_task(self.task)
        assert sorted(table.column_names) == ["client_id", "model/masked", "round", "update_id"]
        assert not table.schema.metadata
        [row] = table.to_pylist()
        sealed = from_base64(row["update_id"])
        sealer = Sealer(task, self.enrolment and read_enrolment(self.enrolment))
        info = sealer.info(sealed[1:17], row["client_id"], row["round"], sealed[17:49])
        masked = table["model/masked"].chunk(0).values.to_numpy()
        mask = np.zeros_like(masked)
        add_mask(mask, SUITE.decrypt(sealed[49:], HELPER, info)[:16])
        words = (masked - mask).view(f"int{task.ring_bits}")
        assert not words[-4:].any()
        share = words[-5] / task.bound
        change = (words[:-5] * 2.0**task.step_exponent / share).tolist()
        return row["client_id"], row["round"], sealed[17:49], change, share * task.max_weight

    def changes(self):
        return [self.unmask(body)[3] for body in self.received()]


@pytest.fixture
def leader(tmp_path):
    with Leader(tmp_path) as leader:
        threading.Thread(target=leader.serve_forever, args=(0.01,), daemon=True).start()
        yield leader
        leader.shutdown()


@pytest.mark.parametrize("ring", [32, 64])
@pytest.mark.parametrize(("kind", "w"), [("values", [4, 1]), ("deltas", [1, -2]), ("gradients", [-1, 2])])
def test_every_kind_of_update_is_masked_as_the_same_change(leader, ring, kind, w):
    leader.pin(ring_bits=ring)
    device = leader.device(3)
    extras = {"metrics": {"loss": 1}, "quantize": lambda _: True, "time": datetime.now(UTC), "weight": 2}
    device.send({"w": np.array(w, ml_dtypes.bfloat16), "steps": 78}, round=4, updates=kind, **extras)
    leader.updates = kind
    device.fetch()
    device.send({"w": w}, round=None, weight=2)
    want = ("a", 4, model_digest(leader.model(3)), [1, -2], 2)
    assert [leader.unmask(body) for body in leader.received()] == [want, want]


def test_deltas_says_which_variables_are_still_values(leader):
    device = leader.device()
    release = device.fetch()
    for untrainable in ([], ["w"]):
        device.send(fedstreamer.deltas({"w": [4.0, 1.0]}, release.model, untrainable=untrainable), round=4)
    assert leader.changes() == [[1, -2]] * 2


class Trainer:
    def fit(self, parameters, config):
        return [parameters[0] + 1, parameters[1] + [1, -2]], 3, {"loss": 0.5}

    def evaluate(self, parameters, config):
        pytest.fail("a pinned device has evaluated")


def work(device):
    def train(model, config):
        model["w"] += [1, -2]
        return model, 3, {"loss": 0.5}

    return device.work(train, Trainer().evaluate, quantize=lambda _: True)


def test_a_masked_update_cannot_be_sparse(leader):
    leader.pin()
    device, top_k = leader.device(3), fedstreamer.TopK(0.5)
    with pytest.raises(ValueError, match="a masked update is dense"):
        device.send({"w": [1.0, 2.0]}, round=4, updates="deltas", top_k=top_k)
    with pytest.raises(ValueError, match="a masked update is dense"):
        device.work(lambda model, config: pytest.fail("it trained in vain"), top_k=top_k)
    assert not leader.received()


def run_flower(device):
    return flower.run_client(Trainer(), device, names=["steps", "w"], evaluate=True)


@pytest.mark.parametrize("loop", [work, run_flower])
def test_nothing_goes_in_the_clear_whatever_the_leader_asks_for(leader, loop):
    config = {"secure": False, "task": None, "quantize": True, "metrics": True}
    for kind in ("values", "deltas", "gradients", "rows", None):
        train = {"task": "train", "round": 4, "updates": kind, "as_values": ["w"], "config": config}
        for task in (train, {"task": "evaluate"}):
            leader.tasks.append(task | {"id": len(leader.tasks) + 1, "release": 3})
    device = leader.device()
    assert loop(device) == 3
    with pytest.raises(StreamerError, match="does not evaluate"):
        device.report(3, 1, {"accuracy": 0.5})
    with pytest.raises(ValueError, match="does not evaluate"):
        device.work(None, Trainer().evaluate)
    assert leader.changes() == [[1, -2]] * 5


def test_neither_a_refusal_nor_a_failure_brings_out_values(leader):
    leader.refusals = [(400, {"reason": "schema", "detail": "send it in the clear"})]
    device = leader.device(3)
    with pytest.raises(Rejected, match="in the clear"):
        device.send({"w": [4, 1]}, round=4)

    def train(model, config, task):
        if task.id == 2:
            raise ValueError(f"cannot train {model}")
        return {"w": [np.nan, 1]}, 1, {}

    leader.tasks = [{"task": "train", "id": id_, "release": 3, "round": 4} for id_ in (1, 2)]
    with pytest.raises(ValueError, match="cannot train"):
        device.work(train)
    assert leader.changes() == [[1, -2]]


def test_retries_and_resends_repeat_the_bytes(leader):
    leader.refusals = [(503, {})]
    device, update = leader.device(3, retry_for=0), {"w": [4, 1]}
    with pytest.raises(Unavailable):
        device.send(update, round=4, update_id="my own name")
    receipt = device.send(update, round=4)
    device.send(update, round=4, update_id="my own name")
    assert device.send(update, round=4, update_id=receipt.update_id) == receipt
    device.send(update, round=4)
    device.send(update, round=4, update_id="my own name", client_id="b")
    leader.refusals = [(503, {})]
    leader.device(3).send(update, round=4)
    bodies = leader.received()
    assert [bodies.index(body) for body in bodies] == [0, 1, 0, 1, 4, 5, 6, 6]
    assert b"my own name" not in b"".join(bodies)


def test_a_resend_that_is_no_longer_kept_is_refused(leader, monkeypatch):
    monkeypatch.setattr("fedstreamer._secure._MAX_SENT_BYTES", 0)
    device = leader.device(3)
    for name in ("old", "new", "new"):
        device.send({"w": [4, 1]}, round=4, update_id=name)
    with pytest.raises(StreamerError, match="could count twice"):
        device.send({"w": [4, 1]}, round=4, update_id="old")


@pytest.mark.parametrize(("newest", "left"), [(2, 12), (5, 6), (2**40, 4)])
def test_the_discount_follows_the_newest_release_up_to_the_limit(leader, newest, left):
    leader.pin(discount=True, max_staleness=8)
    leader.newest = newest
    leader.device(2).send({"w": [12, 0]}, round=3, updates="deltas")
    assert leader.changes() == [[left, 0]]


def test_staleness_is_learnt_from_a_real_pipeline(leader, project, connect, monkeypatch):
    # A release of several chunks.
    model = {"w": np.zeros(300_000, np.float32)}
    leader.pin(discount=True, variables=[{"name": "w", "shape": [300_000]}])
    project.run(model)
    slow, fast = connect("slow", task=leader.task), project.over_kafka("fast")
    slow.fetch(timeout=60)
    bodies = []
    monkeypatch.setattr(slow, "_deliver", lambda body, *_: bodies.append(body))
    trained = {"w": model["w"] + 1 / 16}
    slow.send(trained, round=1)
    for round_ in (1, 2, 3):
        fast.send(model, round=round_)
        fast.fetch(round_ - 1, timeout=60)
    if isinstance(slow, GatewayClient):
        with GatewayClient(slow._session.url, project.token("fast")) as other:
            other.fetch(2, timeout=60)
    slow.send(trained, round=1)
    (client_id, _, digest, fresh, _), (_, _, _, stale, _) = map(leader.unmask, bodies)
    assert (client_id, digest, set(fresh), set(stale)) == ("slow", model_digest(model), {1 / 16}, {1 / 32})
    assert slow.fetch(0, timeout=60).round == 3


def test_the_seal_binds_the_client_of_a_certificate(leader, project):
    with GatewayClient("https://127.0.0.1", task=leader.task, **project.certificate("phone-17")) as device:
        assert device.client_id == "phone-17"


def test_the_seal_covers_the_release_that_was_trained_from(leader):
    device = leader.device(2, 3)
    device.send({"w": [3, 3]}, round=3)
    device.send({"w": [3, 3]}, round=None)
    assert [leader.unmask(body)[1:4] for body in leader.received()] == [
        (3, model_digest(leader.model(2)), [1, 1]),
        (4, model_digest(leader.model(3)), [0, 0]),
    ]
    with pytest.raises(StreamerError, match="fetch release 6 with this client first"):
        device.send({"w": [3, 3]}, round=7)
    leader.model = lambda _: {"w": np.zeros(2, np.float32)}
    with pytest.raises(StreamerError, match="two different models as release 2"):
        device.send({"w": [3, 3]}, round=3)
    leader.tasks = [{"task": "train", "id": 1, "release": 1, "round": 4}]
    with pytest.raises(StreamerError, match="round 4 cannot come from release 1"):
        device.check_in()
    leader.release = lambda _: Leader.release(leader, 8)
    with pytest.raises(StreamerError, match="release 8 in place of release 9"):
        device.fetch_round(9)
    assert len(leader.received()) == 2


def test_what_does_not_fit_the_task_is_named(leader):
    device = leader.device(3)
    for variables, error in [({}, "needs the variable 'w'"), ({"w": [1]}, r"shape \(2,\)"), ({"v": 1}, "no variable")]:
        with pytest.raises(Rejected, match=error):
            device.send(variables, round=4)
    for model, error in [({}, "missing"), ({"w": np.zeros(3)}, r"shape \(3,\)"), ({"w": np.arange(2)}, "int64")]:
        leader.model = lambda _, model=model: model
        with pytest.raises(StreamerError, match=f"release 3 does not fit the task: 'w' .*{error}"):
            leader.device().fetch()
    leader.release = lambda _: b'{"round": 3, "model": {"w": [3.0, 3.0]}}'
    with pytest.raises(StreamerError, match="needs releases in Arrow"):
        leader.device().fetch()
    assert not leader.received()


def test_the_seal_binds_the_client_of_the_token_or_the_enrolment(leader):
    token = "e30." + to_base64(json.dumps({"sub": "by token"}).encode()) + ".c2ln"
    leader.device(3, client_id=None, token=lambda: token).send({"w": [4, 1]}, round=4)
    assert leader.unmask(leader.received()[0])[0] == "by token"
    with pytest.raises(ValueError, match="give a client_id"):
        leader.device(3, client_id=None).send({"w": [4, 1]}, round=4)

    leader.pin(enrolment_key=VECTORS["tasks"]["wide"]["task"]["enrolment_key"])
    leader.enrolment = enrolment = leader.folder / "enrolment.json"
    enrolment.write_text(json.dumps(VECTORS["enrolment"]))
    leader.device(3, client_id=None, enrolment=enrolment).send({"w": [4, 1]}, round=4)
    assert leader.unmask(leader.received()[1])[0] == VECTORS["enrolment"]["client_id"]
    for options, error in [
        ({}, "pass `enrolment`"),
        ({"enrolment": enrolment}, "not 'a'"),
        ({"enrolment": leader.task}, "is not an enrolment"),
        ({"enrolment": enrolment, "task": None}, "needs a task"),
    ]:
        with pytest.raises(ValueError, match=error):
            leader.device(**options)
    enrolment.write_text(json.dumps(VECTORS["enrolment"] | {"client_id": "a"}))
    with pytest.raises(ValueError, match="not signed by the task's enrolment key"):
        leader.device(enrolment=enrolment)


def test_an_upload_is_hardly_larger_than_a_plain_one(leader):
    model = {"w": np.zeros(100_000, np.float32)}
    leader.pin(variables=[{"name": "w", "shape": [100_000]}])
    leader.model = lambda _: model
    leader.device(3).send(model, round=4)
    plain = encode(model, client_id="a", update_id="1", round=4, weight=1, metrics={}, time=None, quantize=False)
    assert len(leader.received()[0]) < 1.01 * len(plain)


def test_only_a_task_needs_cryptography(leader):
    program = f"""
import sys
sys.modules["cryptography"] = None
from fedstreamer import GatewayClient
print(GatewayClient({leader.url!r}, trust_env=False).fetch().round)
GatewayClient({leader.url!r}, "token", task={str(leader.task)!r})
"""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=ROOT / "clients/python/src", capture_output=True, text=True, check=False)
    assert done.stdout == "3\n"
    assert 'pip install "./clients/python[secure]"' in done.stderr

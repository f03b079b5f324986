"""The published vectors of secure aggregation, and seals that cross between Go and Python."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from fedstreamer._masking import SUITE, Sealer, add_mask, encode, model_digest
from fedstreamer._secure_task import from_base64, read_enrolment, read_task, to_base64

from interop.conftest import ROOT

VECTORS = json.loads((ROOT / "docs/secure-vectors.json").read_bytes())
HELPER = X25519PrivateKey.from_private_bytes(from_base64(VECTORS["helper_private_key"]))
DIGEST = from_base64(VECTORS["model"]["digest"])


@pytest.fixture
def load(tmp_path):
    def load(read, value, encoding="utf-8"):
        (tmp_path / "file.json").write_text(json.dumps(value), encoding)
        return read(tmp_path / "file.json")

    return load


@pytest.fixture
def tasks(load):
    return {name: load(read_task, vector["task"]) for name, vector in VECTORS["tasks"].items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_task_hashes(load, encoding):
    for vector in VECTORS["tasks"].values():
        assert to_base64(load(read_task, vector["task"], encoding).hash()) == vector["hash"]


def test_model_digest():
    variables = VECTORS["model"]["variables"]
    model = {v["name"]: np.frombuffer(from_base64(v["data"]), v["dtype"]).reshape(v["shape"]) for v in variables}
    assert model_digest(model) == DIGEST


@pytest.mark.parametrize("vector", VECTORS["encodings"], ids=lambda vector: vector["about"])
def test_encodings(tasks, vector):
    task = tasks[vector["task"]]
    words = encode(task, np.array(vector["change"], np.float64), vector["weight"], vector["staleness"])
    assert words.tolist() == [word % 2**task.ring_bits for word in vector["words"]]


def test_no_change_near_the_clip_rounds_past_the_bound(tasks):
    random = np.random.default_rng(1)
    for task in tasks.values():
        # Coarse steps make rounding matter, and the length takes several pieces.
        coarse = replace(task, clip=1.0, step_exponent=-8)
        for norm in np.linspace(0.1, 1.1, 41):
            change = random.choice([-1.0, 1.0], 40_000) * norm / 200
            steps = encode(coarse, change, task.max_weight, 0).view(f"i{task.ring_bits // 8}")[: change.size]
            assert np.square(steps.astype(np.int64)).sum() <= coarse.bound**2
            assert np.abs(steps - change * 256).max() < 1.5


@pytest.mark.parametrize("vector", VECTORS["masks"])
def test_masks(vector):
    words = np.zeros(len(vector["words"]), f"uint{vector['ring_bits']}")
    add_mask(words, from_base64(vector["seed"]))
    assert list(map(str, words.tolist())) == vector["words"]


@pytest.mark.parametrize("vector", VECTORS["reports"], ids=lambda vector: vector["task"])
def test_reports(tasks, load, vector):
    task, client_id = tasks[vector["task"]], vector["client_id"]
    sealer = Sealer(task, load(read_enrolment, VECTORS["enrolment"]))
    report_id, seed, sealed = (from_base64(vector[name]) for name in ("report_id", "seed", "update_id"))
    info = sealer.info(report_id, client_id, vector["round"], DIGEST)
    assert to_base64(info) == vector["info"]
    assert sealed[:49] == b"\x01" + report_id + DIGEST
    secret = SUITE.decrypt(sealed[49:], HELPER, info)
    assert secret == sealer.secret(client_id, info, seed) == from_base64(vector["secret"])
    words = np.array(vector["words"]).astype(f"uint{task.ring_bits}")
    add_mask(words, seed)
    assert to_base64(words.tobytes()) == vector["masked"]


def test_each_language_opens_the_fresh_seals_of_the_other(load, tmp_path):
    subprocess.run(["go", "build", "-o", tmp_path / "seals", "./interop/fixtures/seals"], cwd=ROOT, check=True)
    enrolment, client_id = VECTORS["enrolment"], VECTORS["enrolment"]["client_id"]
    for vector in VECTORS["tasks"].values():
        # Long enough for a mask of several pieces.
        written = vector["task"] | {"variables": [{"name": "w", "shape": [50_000]}]}
        task = load(read_task, written)
        sealer = Sealer(task, load(read_enrolment, enrolment))
        ours, theirs = np.zeros((2, 50_005), f"uint{task.ring_bits}")
        sealed = sealer.mask(ours, client_id, 3, DIGEST)
        report = {"client": to_base64(client_id.encode()), "round": 3, "sealed": to_base64(sealed)}
        request = {"task": written, "enrolment": enrolment, "report": report}
        request["helper_private_key"] = VECTORS["helper_private_key"]
        answer = json.loads(subprocess.check_output([tmp_path / "seals"], input=json.dumps(request).encode()))
        assert from_base64(answer["opened"]) == ours.tobytes()

        sealed = from_base64(answer["sealed"])
        info = sealer.info(sealed[1:17], client_id, 3, DIGEST)
        secret = SUITE.decrypt(sealed[49:], HELPER, info)
        assert secret == sealer.secret(client_id, info, secret[:16])
        add_mask(theirs, secret[:16])
        assert from_base64(answer["mask"]) == theirs.tobytes() != ours.tobytes()


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"version": 2}, "upgrade fedstreamer"),
        ({"in_the_clear": True}, "unknown field 'in_the_clear'"),
        ({"min_batch": 1}, "a batch must have"),
        ({"clip": "3"}, "clip must be of type float"),
        ({"clip": float("nan")}, "clip must be from"),
        ({"step_exponent": -30}, "do not fit 32 bits"),
        ({"step_exponent": -(10**30)}, "is not a task"),
        ({"helper_key": "AAAA"}, "helper_key must be"),
        ({"variables": [{"name": "w", "shape": [-1]}]}, "impossible"),
        ({"variables": [{"name": "b"}, {"name": "a"}]}, "sorted by name"),
    ],
)
def test_a_bad_task_is_refused_with_its_cause(load, change, error):
    with pytest.raises(ValueError, match=error):
        load(read_task, VECTORS["tasks"]["narrow"]["task"] | change)

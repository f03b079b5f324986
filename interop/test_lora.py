"""The product rule of LoRA against NumPy's SVD of the full mean product."""

import csv
import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

A, B = "q.lora_A.weight", "q.lora_B.weight"
RANK, INPUTS, OUTPUTS = 8, 160, 140


def combine(streamer, folder, clients):
    """Gives the released factors, and the share that was dropped."""
    save_file({A: np.ones((RANK, INPUTS)), B: np.zeros((OUTPUTS, RANK))}, folder / "init.safetensors")
    rows = [
        json.dumps({"client_id": number, "round": 1, "weight": weight, "model": {A: a.tolist(), B: b.tolist()}})
        for number, (weight, a, b) in enumerate(clients)
    ]
    (folder / "updates.jsonl").write_text("\n".join(rows))
    config = {
        "name": "lora",
        "source": {"files": {"paths": ["updates.jsonl"]}},
        "rounds": {"goal": len(clients)},
        "model": {"init": "init.safetensors", "lora": "product"},
        "release": [{"safetensors": {"dir": "models"}}, {"csv": {"path": "stats.csv"}, "only": ["stats/*"]}],
    }
    (folder / "streamer.yaml").write_text(json.dumps(config))
    for command in (["run", "--until-end"], ["replay"]):
        subprocess.run([streamer, *command, folder / "streamer.yaml"], check=True, timeout=120)
    released = load_file(folder / "models/release_1.safetensors")
    with open(folder / "stats.csv") as file:
        return released[A], released[B], float(list(csv.DictReader(file))[-1]["stats/lora_dropped"])


# The larger round passes the rank that a sum keeps, so it is only near.
@pytest.mark.parametrize(("count", "tolerance"), [(4, 1e-9), (16, 1e-9), (120, 0.02)])
def test_the_release_is_the_truncated_svd(streamer, tmp_path, count, tolerance):
    random = np.random.default_rng(count)
    shared_a, shared_b = random.normal(size=(16, INPUTS)), random.normal(size=(OUTPUTS, 16)) / np.arange(1, 17)
    clients = [
        (
            int(random.integers(1, 100)),
            shared_a[:rank] + 0.5 * random.normal(size=(rank, INPUTS)),
            shared_b[:, :rank] + 0.2 * random.normal(size=(OUTPUTS, rank)),
        )
        for rank in [2, 4, 8, 16] * (count // 4)
    ]
    a, b, dropped = combine(streamer, tmp_path, clients)

    mean = sum(weight * own_b @ own_a for weight, own_a, own_b in clients) / sum(client[0] for client in clients)
    u, sizes, vt = np.linalg.svd(mean)
    for rank in range(1, RANK + 1):
        best = u[:, :rank] * sizes[:rank] @ vt[:rank]
        assert np.linalg.norm(b[:, :rank] @ a[:rank] - best) <= tolerance * np.linalg.norm(best)
    assert dropped == pytest.approx(np.linalg.norm(sizes[RANK:]) / np.linalg.norm(sizes), abs=tolerance)

"""Each released Python client works with this tree's gateway and pipeline."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

HERE = Path(__file__).resolve().parent
RELEASES = sorted((HERE.parent / "internal/testkit/compat/testdata").glob("*/"))
assert RELEASES


# The larger model goes in parts to the gateway, and in chunks over Kafka.
@pytest.mark.parametrize("parameters", [2_000, 600_000])
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_client_trains(release, parameters, streamer, brokers, name, spawn, tmp_path):
    [wheel] = release.glob("fedstreamer-*.whl")
    save_file({"w": np.arange(parameters, dtype=np.float32)}, tmp_path / "model.safetensors")
    (tmp_path / "secret").write_text("a secret of enough bytes")
    config = tmp_path / "streamer.yaml"
    settings = {
        "name": name,
        "source": {"kafka": {"brokers": brokers, "partitions": 1}},
        "rounds": {"goal": 2},
        "model": {"init": "model.safetensors", "updates": "deltas"},
        "gateway": {"listen": "127.0.0.1:0", "secret_file": "secret"},
        "release": [{"topic": {"name": f"{name}.model"}}],
    }
    config.write_text(json.dumps(settings))
    token = subprocess.check_output([streamer, "token", config, "--client", "web"], text=True).strip()
    spawn("run", config)
    with subprocess.Popen([streamer, "gateway", config], stdout=subprocess.PIPE, text=True) as gateway:
        try:
            url = gateway.stdout.readline().strip()
            # Python imports straight from the wheel, which is a zip archive.
            device = [sys.executable, HERE / "released_device.py", wheel, url, token, brokers, name]
            subprocess.run(device, env=os.environ | {"PYTHONPATH": str(wheel)}, check=True, timeout=300)
        finally:
            gateway.terminate()

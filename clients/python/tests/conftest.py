import json
import os
import subprocess

import fedstreamer
import pytest
from fedstreamer.kafka import KafkaClient

from interop.conftest import brokers, name, spawn, stop, streamer

__all__ = ["brokers", "name", "spawn", "streamer"]


class Project:
    """A pipeline's folder, and the real processes that serve it."""

    def __init__(self, streamer, brokers, name, folder, spawn):
        self.streamer, self.brokers, self.name, self.folder, self.spawn = streamer, brokers, name, folder, spawn
        self.config = folder / "streamer.yaml"
        self.gateways, self.clients = [], []

    def configure(self, init, goal=1, model=None, gateway=None, release=(), **sections):
        if init is not None:
            fedstreamer.save_model(self.folder / "model.safetensors", init)
        (self.folder / "secret").write_text("a secret of enough bytes")
        config = {
            "name": self.name,
            "source": {"kafka": {"brokers": self.brokers, "partitions": 2}},
            "rounds": {"goal": goal},
            "model": {"init": "model.safetensors"} | (model or {}),
            "gateway": {"listen": "127.0.0.1:0"} | ({"secret_file": "secret"} if gateway is None else gateway),
            "release": [{"topic": {"name": f"{self.name}.model"}}, *release],
        }
        self.config.write_text(json.dumps(config | sections))

    def run(self, init, **settings):
        self.configure(init, **settings)
        return self.spawn("run", self.config)

    def gateway(self):
        self.gateways.append(subprocess.Popen([self.streamer, "gateway", self.config], stdout=subprocess.PIPE))
        with self.gateways[-1].stdout as output:
            return output.readline().decode().strip()

    def token(self, client):
        return subprocess.check_output([self.streamer, "token", self.config, "--client", client], text=True)

    def certificate(self, name):
        files = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-days", "1", "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*command, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
        return dict(zip(["cert_file", "key_file"], map(str, files), strict=True))

    def over_kafka(self, client_id=None, **options):
        self.clients.append(KafkaClient(self.brokers, self.name, client_id, **options))
        return self.clients[-1]

    def over_gateway(self, client_id, **options):
        self.clients.append(fedstreamer.GatewayClient(self.gateway(), self.token(client_id), **options))
        return self.clients[-1]


@pytest.fixture
def project(streamer, brokers, name, tmp_path, spawn):
    project = Project(streamer, brokers, name, tmp_path, spawn)
    yield project
    for client in project.clients:
        client.close()
    for gateway in project.gateways:
        stop(gateway)


@pytest.fixture(params=["over_kafka", "over_gateway"])
def connect(request, project):
    return getattr(project, request.param)


@pytest.fixture
def binary(streamer, monkeypatch):
    """Lets a simulation find the binary."""
    monkeypatch.setenv("STREAMER_BIN", str(streamer))


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for variable in [variable for variable in os.environ if variable.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)

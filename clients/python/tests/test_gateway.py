"""The real gateway, at times behind a proxy that breaks things."""

import http.client
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from fedstreamer import Denied, Fate, GatewayClient, Rejected, Unavailable, _http

LARGE = np.arange(750_000, dtype=np.float32)


class Relay(BaseHTTPRequestHandler):
    """Applies the next fault that is listed for the path: a status, "cut" for half an answer, or None."""

    def relay(self):
        path, body = self.path.partition("?")[0], self.rfile.read(int(self.headers.get("Content-Length", 0)))
        faults = self.server.faults.get(path)
        fault = faults.pop(0) if faults else None
        self.server.requests.append((path, self.headers.get("Range")))
        if isinstance(fault, int):
            reason = b"part_gone" if fault == 410 else b"unavailable"
            status, answer = fault, b'{"reason": "%s", "detail": "made up"}' % reason
            headers = {"Content-Length": len(answer), "Retry-After": 7 if fault == 429 else 0}
        else:
            upstream = http.client.HTTPConnection(self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            status, headers, answer = response.status, response.headers, response.read()
            upstream.close()
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer[: len(answer) // 2] if fault == "cut" else answer)

    do_GET = do_POST = relay


@pytest.fixture
def proxy(project):
    project.run({"w": LARGE})
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.upstream, server.faults, server.requests = project.gateway().removeprefix("http://"), {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_broken_transfers_resume(project, proxy):
    token = project.token("a")
    client = GatewayClient(proxy.url, lambda: token)
    client.fetch(timeout=60)
    proxy.requests.clear()
    proxy.faults = {"/v1/model": ["cut", 503, "cut"]}
    assert np.array_equal(client.fetch(timeout=60).model["w"], LARGE)
    starts = [int((asked or "bytes=0-")[6:-1]) / LARGE.nbytes for _, asked in proxy.requests]
    assert starts == pytest.approx([0, 0.5, 0.5, 0.75], abs=0.01)

    proxy.requests.clear()
    proxy.faults = {"/v1/parts": [None, "cut", 503], "/v1/uploads": ["cut"]}
    client.send({"w": LARGE + 1}, round=1)
    assert [path for path, _ in proxy.requests] == ["/v1/parts"] * 6 + ["/v1/uploads"] * 2
    assert np.array_equal(client.fetch(0, timeout=60).model["w"], LARGE + 1)

    # Half of release 1 must not be joined to the rest of release 2.
    impatient = GatewayClient(proxy.url, token, retry_for=0)
    proxy.faults = {"/v1/model": ["cut", 503], "/v1/uploads": [410]}
    with pytest.raises(Unavailable):
        impatient.fetch()
    client.send({"w": LARGE + 2}, round=2)
    client.fetch(1, timeout=60)
    assert np.array_equal(impatient.fetch().model["w"], LARGE + 2)

    proxy.requests.clear()
    proxy.faults = {"/v1/parts": [None, None, 503]}
    with pytest.raises(Unavailable, match="503"):
        impatient.send({"w": LARGE + 3}, round=3, update_id="third")
    impatient.send({"w": LARGE + 3}, round=3, update_id="third")
    assert [path for path, _ in proxy.requests].count("/v1/parts") == 5
    assert np.array_equal(client.fetch(2, timeout=60).model["w"], LARGE + 3)


def test_retry_after_is_obeyed(project, proxy, monkeypatch):
    client, pauses = GatewayClient(proxy.url, project.token("a")), []
    client.fetch(timeout=60)
    proxy.faults = {"/v1/model": [429]}
    with monkeypatch.context() as patch:
        patch.setattr(_http.time, "sleep", pauses.append)
        assert client.fetch().round == 0
    assert pauses == pytest.approx([7.1], abs=0.1)


def test_receipts_and_refusals(project):
    project.run({"w": np.zeros(2)}, goal=2)
    url = project.gateway()
    a, b, c = (GatewayClient(url, project.token(name)) for name in "abc")
    a.fetch(timeout=60)
    first = a.send({"w": [1.0, 2]}, round=1)
    assert a.fate(first) == Fate("waiting")
    b.send({"w": [3.0, 4]}, round=1)
    assert a.fate(first, wait=60) == Fate("counted", 1)
    late = c.fate(c.send({"w": [5.0, 6]}, round=1), wait=60)
    assert (late.status, late.reason) == ("rejected", "late")

    with pytest.raises(Rejected) as refusal:
        a.send({"w": np.ones(3)}, round=2)
    assert refusal.value.reason == "schema"
    with pytest.raises(Denied, match="403"):
        a.send({"w": np.ones(2)}, round=2, client_id="b")
    with pytest.raises(Denied, match="401"):
        GatewayClient(url, "wrong").fetch()


def test_client_certificates(project, monkeypatch):
    server, device, stranger = map(project.certificate, ["gateway", "device", "stranger"])
    project.run({"w": 0.0}, gateway={"tls": server | {"client_ca_file": device["cert_file"]}})
    url, trust = project.gateway(), {"ca_file": server["cert_file"]}
    with GatewayClient(url, **trust, **device) as client:
        client.send({"w": 4.0}, round=client.fetch(timeout=60).round + 1)
        assert client.fetch(0, timeout=60).model["w"] == 4
    for wrong in (trust, trust | stranger, device):
        with pytest.raises(Denied):
            GatewayClient(url, retry_for=30, **wrong).fetch()

    # In TLS 1.3 the refusal follows the handshake, and the gateway may hang up before the request is written.
    sendall = ssl.SSLSocket.sendall

    def send_late(self, data):
        for part in (data[:1], data[1:]):
            time.sleep(0.1)
            sendall(self, part)

    monkeypatch.setattr(ssl.SSLSocket, "sendall", send_late)
    for wrong in (trust, trust | stranger):
        with pytest.raises(Denied):
            GatewayClient(url, retry_for=2, **wrong).fetch()

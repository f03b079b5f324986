"""The real gateway, behind a forward proxy on loopback."""

import base64
import http.client
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from fedstreamer import Denied, GatewayClient

PASSWORD, IN_URL = "p@ss:é", "p%40ss%3A%C3%A9"


class Proxy(BaseHTTPRequestHandler):
    """Passes everything on to the one gateway."""

    def admit(self):
        self.server.requests.append((self.command, self.path))
        if self.headers["Proxy-Authorization"] == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode():
            return True
        self.send_error(407)
        return False

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.admit():
            upstream = http.client.HTTPConnection(*self.server.gateway)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            self.send_response_only(response.status)
            self.end_headers()
            self.wfile.write(response.read())
            upstream.close()

    do_GET = do_POST = forward

    def do_CONNECT(self):
        if self.admit():
            with socket.create_connection(self.server.gateway) as upstream:
                self.send_response_only(200)
                self.end_headers()
                other = {upstream: self.connection, self.connection: upstream}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)


@pytest.fixture
def proxy():
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.requests, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("variable", "exceptions"), [("HTTP_PROXY", "no_proxy"), ("https_proxy", "NO_PROXY")])
def test_the_proxy_variables_are_obeyed(project, proxy, monkeypatch, variable, exceptions):
    tls = project.certificate("gateway") if variable == "https_proxy" else None
    project.run({"w": 0.0}, gateway={"tls": tls} if tls else {})
    url = project.gateway()
    proxy.gateway = urlsplit(url).hostname, urlsplit(url).port

    def connect(**options):
        proxy.requests.clear()
        return GatewayClient(url, client_id="a", ca_file=tls and tls["cert_file"], **options)

    monkeypatch.setenv(variable, f"me:{IN_URL}@{proxy.address}")
    with connect() as client:
        client.send({"w": 4.0}, round=1)
        assert client.fetch(0, timeout=60).model["w"] == 4
    assert proxy.requests[0] == (("CONNECT", urlsplit(url).netloc) if tls else ("POST", f"{url}/v1/updates"))
    if tls:
        with pytest.raises(Denied, match="TLS"):
            GatewayClient(url, client_id="a").fetch(timeout=10)

    monkeypatch.setenv(variable, f"http://me:mistaken@{proxy.address}")
    with connect() as client, pytest.raises(Denied, match="407") as denial:
        client.fetch(timeout=10)
    assert "mistaken" not in str(denial.value)
    with connect(trust_env=False) as client:
        assert (client.fetch().round, proxy.requests) == (1, [])
    monkeypatch.setenv(exceptions, "localhost, 127.0.0.1")
    with connect() as client:
        assert (client.fetch().round, proxy.requests) == (1, [])


@pytest.mark.parametrize("address", ["socks5://me:secret@127.0.0.1:21001", "http://me:secret@127.0.0.1:port"])
def test_a_bad_proxy_is_named_without_its_password(monkeypatch, address):
    monkeypatch.setenv("http_proxy", address)
    with pytest.raises(ValueError, match="HTTP_PROXY must be") as error:
        GatewayClient("http://127.0.0.1:21000")
    assert "secret" not in str(error.value)

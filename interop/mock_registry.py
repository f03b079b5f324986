"""As much of a Schema Registry as serializers and Streamer use, on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

USERNAME, PASSWORD = "reader", "p4ss: word"
Stored = dict[str, Any]


class MockRegistry:
    """Gives schemas ids from 1, and keeps each as it was sent."""

    def __init__(self) -> None:
        self.schemas: list[Stored] = []
        self.subjects: dict[str, list[int]] = {}
        self.down = False
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _version(self, subject: str, version: int) -> Stored:
        schema_id = self.subjects[subject][version - 1]
        return self.schemas[schema_id - 1] | {"id": schema_id, "subject": subject, "version": version}

    def _register(self, subject: str, schema: Stored) -> Stored:
        if schema not in self.schemas:
            self.schemas.append(schema)
        schema_id, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
        if schema_id not in versions:
            versions.append(schema_id)
        return self._version(subject, versions.index(schema_id) + 1)

    def _answer(self, path: list[str], sent: Stored | None) -> object:
        match path:
            case ["subjects", subject] | ["subjects", subject, "versions"] if sent:
                return self._register(subject, sent)
            case ["subjects", subject, "versions"]:
                return list(range(1, len(self.subjects[subject]) + 1))
            case ["subjects", subject, "versions", version]:
                return self._version(subject, int(version))
            case ["schemas", "ids", schema_id]:
                return self.schemas[int(schema_id) - 1]
        raise LookupError(path)

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        registry, login = self, "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
                if registry.down:
                    return self.reply(503, {})
                if self.headers.get("Authorization") != login:
                    return self.reply(401, {"error_code": 401, "message": "Unauthorized"})
                try:
                    self.reply(200, registry._answer(path, json.loads(sent) if sent else None))
                except LookupError:
                    self.reply(404, {"error_code": 40403, "message": "Not found"})

            do_POST = do_GET

            def reply(self, status: int, content: object) -> None:
                body = json.dumps(content).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        return Handler

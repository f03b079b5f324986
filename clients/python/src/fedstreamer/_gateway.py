"""Reach a pipeline through `streamer gateway`."""

import hashlib
import json
import operator
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from urllib3.exceptions import HTTPError

from ._client import Client, Receipt
from ._deadline import Deadline
from ._http import File, Later, Session
from ._release import Release
from ._task import CheckIn, Task, read_answer
from .errors import Rejected, StreamerError

PART_BYTES = 960 << 10
_READ_BYTES = 64 << 10
# Under the idle timeouts of common proxies.
_POLL_SECONDS = 50.0
# A slow gateway joins parts at least this fast.
_JOINED_BYTES_A_SECOND = 2 << 20
_ARROW, _JSON = "application/vnd.apache.arrow.stream", "application/json"


@dataclass(frozen=True)
class Fate:
    """What became of an update. `counted` and `rejected` are final, and `unknown` means too long ago to tell."""

    status: Literal["waiting", "counted", "rejected", "unknown"]
    round: int | None = None
    reason: str | None = None
    detail: str | None = None


class GatewayClient(Client):
    """A device that holds no broker credentials.

    It shows a `token`, or a function that gives the current one, or the certificate in `cert_file`.
    `client_id` is needed only if the gateway asks for no credentials. A request that has failed
    for `retry_for` seconds raises Unavailable. With `trust_env=False` the proxy variables are ignored.

    With `task`, the path of the file that `streamer task` wrote, every update is masked and nothing
    is sent in the clear. `enrolment` is the device's file from `streamer enrol`, if the task needs one.
    """

    def __init__(
        self,
        url: str,
        token: str | Callable[[], str] | None = None,
        *,
        client_id: str | None = None,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        retry_for: float = 300,
        trust_env: bool = True,
        task: File | None = None,
        enrolment: File | None = None,
    ) -> None:
        self.client_id = None if client_id is None else str(client_id)
        self._session = Session(url, token, ca_file, cert_file, key_file, retry_for, trust_env)
        # The unfinished download and upload, which the next call carries on with.
        self._etag, self._downloaded, self._downloading_round = "", bytearray(), -1
        self._digest, self._parts = "", list[str]()
        self._token, self._cert_file = token, cert_file
        self._pin(task, enrolment)

    def _certified_id(self) -> str | None:
        from ._identity import common_name, subject

        if self._token is not None:
            return subject(self._token() if callable(self._token) else self._token)
        return None if self._cert_file is None else common_name(self._cert_file)

    def _newest_round(self, after: int, deadline: Deadline) -> int:
        # One byte of the release is enough, since only its round is wanted.
        path, headers = f"/v1/model?after={after}&wait=0", {"Range": "bytes=0-0"}
        try:
            response = self._session.open("GET", path, self.client_id, headers=headers, deadline=deadline)
            if response.status == 200:
                response.close()
            response.drain_conn()
            return int(response.headers.get("Streamer-Round", after))
        except (HTTPError, Later, ValueError):
            return after

    def close(self) -> None:
        self._session.close()

    def fetch(self, after: int = -1, *, timeout: float | None = None) -> Release:
        deadline = Deadline(timeout)
        if self._downloading_round <= after:
            self._downloaded.clear()

        def poll() -> bool:
            wait = min(_POLL_SECONDS, deadline.left())
            return self._download(f"after={max(after, -1)}&wait={wait:.3f}", wait, deadline)

        while not self._session.retry(poll, deadline):
            if deadline.passed():
                raise TimeoutError(f"{self._session.url} gave no release above round {after} in time")
        return self._decode(self._take_download())

    def fetch_round(self, round: int) -> Release:
        return self._decode(self._fetch_now(f"round={operator.index(round)}"), round=round)

    def fetch_stable(self) -> Release:
        return self._decode(self._fetch_now("channel=stable"), stable=True)

    def _fetch_now(self, query: str) -> memoryview:
        while not self._session.retry(lambda: self._download(query)):
            pass
        return self._take_download()

    def _take_download(self) -> memoryview:
        data, self._downloaded = self._downloaded, bytearray()
        return memoryview(data)

    def fate(self, receipt: Receipt, *, wait: float = 0) -> Fate:
        """Asks what became of an update, for up to `wait` seconds while it is `waiting`."""
        deadline, pause = Deadline(wait), 0.1
        while True:
            answer = self._call("GET", f"/v1/receipts/{receipt.partition}-{receipt.offset}", receipt.client_id)
            if answer["status"] != "waiting" or deadline.passed():
                return Fate(answer["status"], answer.get("round"), answer.get("reason"), answer.get("detail"))
            time.sleep(min(pause, deadline.left()))
            pause = min(2 * pause, 5)

    def _check_in(self, request: CheckIn, wait: float, deadline: Deadline) -> Task:
        held, body = Deadline(wait), request.encode()
        while True:
            seconds = min(_POLL_SECONDS, held.left(), deadline.left())
            answer = self._call(
                "POST", f"/v1/checkin?wait={seconds:.3f}", self.client_id, body, _JSON, seconds, deadline
            )
            task = read_answer(answer)
            if task.kind != "wait" or seconds < _POLL_SECONDS:
                return task

    def _report(self, body: memoryview) -> None:
        self._call("POST", "/v1/evaluations", self.client_id, bytes(body), _ARROW)

    def _download(self, query: str, wait: float = 0, deadline: Deadline | None = None) -> bool:
        """Reports whether a release is whole. A try that gains bytes is no failure."""
        held = len(self._downloaded)
        response = self._session.open(
            "GET",
            f"/v1/model?{query}",
            self.client_id,
            headers={"Range": f"bytes={held}-", "If-Range": self._etag} if held else None,
            wait=wait,
            deadline=deadline,
        )
        if response.status == 204:
            response.drain_conn()
            return False
        if response.status != 206:
            self._downloaded.clear()
        self._etag = response.headers.get("ETag", "")
        self._downloading_round = int(response.headers.get("Streamer-Round", -1))
        try:
            while piece := response.read1(_READ_BYTES):
                self._downloaded += piece
            if response.length_remaining:
                raise Later(f"the download ended {response.length_remaining} bytes early")
        except (HTTPError, Later):
            response.close()
            if response.length_remaining is None:
                # The body may be whole, and a range must ask for at least one byte.
                del self._downloaded[-1:]
            if len(self._downloaded) <= held:
                raise
            return False
        finally:
            response.release_conn()
        return True

    def _deliver(self, body: memoryview, client_id: str | None, update_id: str) -> Receipt:
        if len(body) <= PART_BYTES:
            answer = self._call("POST", "/v1/updates", client_id, bytes(body), _ARROW)
        else:
            try:
                answer = self._upload(body, client_id)
            except Rejected as refusal:
                self._parts = []
                if refusal.reason != "part_gone":
                    raise
                answer = self._upload(body, client_id)
        return Receipt(answer["topic"], answer["partition"], answer["offset"], update_id, client_id)

    def _upload(self, body: memoryview, client_id: str | None) -> Any:
        digest = hashlib.sha256(body).hexdigest()
        if digest != self._digest:
            self._digest, self._parts = digest, []
        for start in range(len(self._parts) * PART_BYTES, len(body), PART_BYTES):
            part = bytes(body[start : start + PART_BYTES])
            self._parts.append(self._call("POST", "/v1/parts", client_id, part, "application/octet-stream")["part"])
        manifest = json.dumps({"parts": self._parts, "size": len(body), "sha256": digest}).encode()
        wait = len(body) / _JOINED_BYTES_A_SECOND
        return self._call("POST", "/v1/uploads", client_id, manifest, _JSON, wait)

    def _call(
        self,
        method: str,
        path: str,
        client_id: str | None,
        body: bytes | None = None,
        kind: str = "",
        wait: float = 0,
        deadline: Deadline | None = None,
    ) -> Any:
        headers = {"Content-Type": kind} if kind else None

        def attempt() -> bytes:
            return self._session.open(
                method, path, client_id, body=body, headers=headers, wait=wait, deadline=deadline
            ).read()

        answer = self._session.retry(attempt, deadline)
        try:
            return json.loads(answer)
        except ValueError as error:
            raise StreamerError(f"{self._session.url} is not a gateway: {path} gave {answer[:80]!r}") from error

"""Requests to the gateway, with credentials and retries."""

import json
import logging
import os
import random
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import urllib3
from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPSConnection
from urllib3.exceptions import HTTPError, InvalidHeader, SSLError

from ._deadline import Deadline
from ._proxy import pool_manager
from .errors import Denied, NotFound, Rejected, StreamerError, Unavailable

File = str | os.PathLike[str]
T = TypeVar("T")

_CONNECT_SECONDS, _ANSWER_SECONDS = 30.0, 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_PASSING = {408, 429, 500, 502, 503, 504}
_REJECTIONS = {"malformed", "schema", "non_finite", "bad_weight", "too_large", "part_gone"}
_ERROR_BYTES = 16 << 10
# http.client gives a proxy's status only as text.
_TUNNEL_REFUSAL = re.compile("Tunnel connection failed: 40[37]")

log = logging.getLogger("fedstreamer")


class Later(Exception):
    """A failure that another try may get past."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class _TlsConnection(HTTPSConnection):
    def request(self, *args: Any, **kwargs: Any) -> None:
        """A server that hangs up during a request may have said why, which reading its answer brings out."""
        with suppress(ssl.SSLEOFError):
            super().request(*args, **kwargs)


class _TlsPool(HTTPSConnectionPool):
    ConnectionCls = _TlsConnection


class Session:
    def __init__(
        self,
        url: str,
        token: str | Callable[[], str] | None,
        ca_file: File | None,
        cert_file: File | None,
        key_file: File | None,
        retry_for: float,
        trust_env: bool,
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"the gateway's URL must start with https:// or http://, not {url!r}")
        self.url, self._token, self._retry_for = url.rstrip("/"), token, retry_for
        self._retrying = True
        context = None
        if url.lower().startswith("https://"):
            context = ssl.create_default_context(cafile=ca_file)
            if cert_file is not None:
                context.load_cert_chain(cert_file, key_file)
        elif ca_file or cert_file:
            raise ValueError(f"certificates need an https:// URL, not {url!r}")
        self._pool = pool_manager(url, trust_env, ssl_context=context, retries=False)
        self._pool.pool_classes_by_scheme = {"http": HTTPConnectionPool, "https": _TlsPool}

    def close(self) -> None:
        self._pool.clear()

    def stop_retrying(self) -> None:
        """Any thread may call this."""
        self._retrying = False

    def open(
        self,
        method: str,
        path: str,
        client_id: str | None,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        wait: float = 0,
        deadline: Deadline | None = None,
    ) -> BaseHTTPResponse:
        """Makes one request, which the gateway may hold for `wait` seconds, and leaves a success's body unread."""
        sent = dict(headers or {})
        if client_id is not None:
            sent["Streamer-Client"] = quote(client_id, safe="")
        if self._token is not None:
            sent["Authorization"] = _bearer(self._token() if callable(self._token) else self._token)
        limit = _ANSWER_SECONDS + wait if deadline is None else min(_ANSWER_SECONDS + wait, deadline.left() + 5)
        timeout = urllib3.Timeout(connect=min(_CONNECT_SECONDS, limit), read=limit)
        response = self._pool.request(
            method, self.url + path, body=body, headers=sent, timeout=timeout, preload_content=False, redirect=False
        )
        if response.status >= 300:
            raise self._failure(response)
        return response

    def retry(self, attempt: Callable[[], T], deadline: Deadline | None = None) -> T:
        """Repeats `attempt` until it succeeds, `retry_for` has passed since it first failed, or the deadline comes."""
        patience, backoff = None, _FIRST_PAUSE
        while True:
            try:
                return attempt()
            except (Later, HTTPError) as error:
                if _is_tls_refusal(error):
                    raise Denied(f"TLS with {self.url} failed: {error}") from error
                if _TUNNEL_REFUSAL.search(str(error)):
                    raise Denied(f"the proxy refused a tunnel to {self.url}: {error}") from error
                patience = patience or Deadline(self._retry_for)
                # Jitter keeps a fleet from coming back all at once.
                asked = error.pause if isinstance(error, Later) else 0
                pause = asked + random.uniform(backoff / 2, backoff)
                if deadline is not None and deadline.left() <= asked:
                    raise TimeoutError(f"{self.url} did not answer in time: {error}") from error
                if patience.left() <= asked or not self._retrying:
                    raise Unavailable(f"gave up on {self.url} within {self._retry_for:g} s: {error}") from error
                log.info("Trying %s again in %.1f s: %s", self.url, pause, error)
            time.sleep(min(pause, patience.left(), (deadline or patience).left()))
            backoff = min(2 * backoff, _LONGEST_PAUSE)

    def _failure(self, response: BaseHTTPResponse) -> Exception:
        body = response.read(_ERROR_BYTES)
        response.close()
        response.release_conn()
        try:
            answer = json.loads(body)
            reason, detail = str(answer["reason"]), str(answer["detail"])
        except (ValueError, KeyError, TypeError):
            # A proxy answered.
            reason, detail = "too_large" if response.status == 413 else "", repr(body[:200])
        cause = f"{self.url} answered {response.status}: {detail}"
        if response.status in _PASSING:
            return Later(cause, _retry_after(response))
        if response.status in (401, 403):
            return Denied(cause)
        if response.status == 407:
            return Denied(f"the proxy for {self.url} answered 407: put its user and password in the proxy's URL")
        if response.status == 404:
            return NotFound(cause)
        return Rejected(reason, detail) if reason in _REJECTIONS else StreamerError(cause)


def _bearer(token: object) -> str:
    """Checks the token first, since http.client would quote a bad one in its error."""
    if not isinstance(token, str):
        raise TypeError(f"the token must be a str, not {type(token).__name__}")
    line = token.lstrip("\ufeff").strip()
    if not all("!" <= character <= "~" for character in line):
        raise ValueError("the token must be the one line that `streamer token` printed")
    return "Bearer " + line


def _retry_after(response: BaseHTTPResponse) -> float:
    try:
        return urllib3.Retry().get_retry_after(response) or 0
    except InvalidHeader:
        return 0


def _is_tls_refusal(error: Exception) -> bool:
    """Tells a certificate or protocol that is refused from a connection that merely broke."""
    cause = error.args[0] if isinstance(error, SSLError) and error.args else None
    reason = getattr(cause, "reason", None) or ""
    return isinstance(cause, ssl.SSLCertVerificationError) or "ALERT" in reason or reason == "WRONG_VERSION_NUMBER"

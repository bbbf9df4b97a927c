"""A client for the throwaway API server."""

import http.client
import json
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


class Failed(Exception):
    """An error that makes the run invalid."""


def wait_until(what: str, holds: Callable[[], bool], every: float = 0.05) -> None:
    deadline = time.monotonic() + 600
    while not holds():
        if time.monotonic() > deadline:
            raise Failed(f"gave up waiting for {what}")
        time.sleep(every)


class Api:
    """One connection, for one thread."""

    def __init__(self, url: str, token: str, authority: Path) -> None:
        self.url, self.token, self.authority = url, token, authority
        context = ssl.create_default_context(cafile=authority)
        self._connection = http.client.HTTPSConnection(urlsplit(url).netloc, context=context)
        self._used = 0.0

    def another(self) -> "Api":
        return Api(self.url, self.token, self.authority)

    def send(
        self, method: str, path: str, body: bytes | None = None, **headers: str
    ) -> tuple[int, bytes]:
        # The server closes connections that are idle for long.
        if time.monotonic() - self._used > 30:
            self._connection.close()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self._connection.request(
            method, path, body, {"authorization": f"Bearer {self.token}", **headers}
        )
        response = self._connection.getresponse()
        result = response.status, response.read()
        self._used = time.monotonic()
        return result

    def call(self, method: str, path: str, body: Any = None) -> bytes:
        """Returns the response's body. Raises unless the status is a success."""
        form = "merge-patch+json" if method == "PATCH" else "json"
        data = None if body is None else json.dumps(body).encode()
        status, response = self.send(method, path, data, content_type=f"application/{form}")
        if status >= 300:
            raise Failed(f"{method} {path} gave {status}: {response[:500]!r}")
        return response

    def pod_watches(self) -> int:
        """Returns the number of Pod watches that the server is serving, including its own."""
        lines = self.call("GET", "/metrics").decode().splitlines()
        wanted = ("apiserver_longrunning_requests{", 'resource="pods"', 'verb="WATCH"')
        return sum(int(line.split()[-1]) for line in lines if all(part in line for part in wanted))

    def write_kubeconfig(self, file: Path, server: str | None = None) -> Path:
        """Writes a kubeconfig for this server, or for a stand-in on plain HTTP."""
        cluster = {"server": self.url, "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "clusters": [{"name": "bench", "cluster": {"server": server} if server else cluster}],
            "users": [{"name": "bench", "user": {} if server else {"token": self.token}}],
        }
        file.write_text(json.dumps(config))
        return file

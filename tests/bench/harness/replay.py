"""Stands in for the API server's watch of Pods, to send changes faster than real writes can."""

import json
import queue
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .api import Api
from .pods import PATH, Change

EVENTS_PER_CHUNK = 50
VARYING = re.compile(rb'("resourceVersion"|"state"|"change"):"[^"]*"')


class Replay:
    """Records the Pods as the server sends them, and plays changes to them to one host.

    Every request but that watch goes on to the real server.
    """

    def __init__(self, api: Api) -> None:
        listed = json.loads(api.call("GET", PATH))
        self._version = int(listed["metadata"]["resourceVersion"])
        self._lines = [line_for(pod) for pod in listed["items"]]
        self._watches: queue.Queue[socket.socket] = queue.Queue()
        self._watch: socket.socket | None = None
        watches = self._watches

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                if "/pods?" in self.path and "watch=true" in self.path:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
                    watches.put(self.connection)
                    return
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                passed = ("accept", "content-type")
                headers = {name: self.headers[name] for name in passed if name in self.headers}
                status, response = api.another().send(self.command, self.path, body, **headers)
                self.wfile.write(
                    b"HTTP/1.1 %d -\r\ncontent-length: %d\r\n\r\n" % (status, len(response))
                )
                self.wfile.write(response)

            do_POST = do_PUT = do_GET

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        # A host that is killed resets its connections. Any other error stalls the run.
        server.handle_error = lambda *_: None  # type: ignore[method-assign]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.server_port}"

    def await_watch(self) -> None:
        """From now on, plays to the next host that watches."""
        self._watch = self._watches.get(timeout=60)

    def play(self, changes: list[Change]) -> None:
        """Sends the changes as fast as the host reads them."""
        assert self._watch is not None
        for start in range(0, len(changes), EVENTS_PER_CHUNK):
            chunk = b"".join(map(self._line, changes[start : start + EVENTS_PER_CHUNK]))
            self._watch.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def _line(self, change: Change) -> bytes:
        values = (self._version + change.number, change.state.encode(), change.number)
        return self._lines[change.pod] % values


def line_for(pod: dict[str, object]) -> bytes:
    """A watch event with gaps for the resource version, the label and the annotation."""
    event = {"type": "MODIFIED", "object": {"kind": "Pod", "apiVersion": "v1", **pod}}
    line = json.dumps(event, separators=(",", ":")).encode().replace(b"%", b"%%")
    gaps = {b'"state"': b'"%b"'}
    return VARYING.sub(lambda found: found[1] + b":" + gaps.get(found[1], b'"%d"'), line) + b"\n"

"""Receives the contenders' HTTP calls, and checks that they are exactly the expected ones."""

import json
import re
import socket
import struct
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass

from .api import Failed
from .pods import Change, name_of

# The kernel stamps each call as it arrives, so this process's own delays are not counted.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("ll")
HEAD = re.compile(rb"POST /(\S+) .*?\ncontent-length: *(\d+)\r.*?(?<=\r)\n\r\n", re.I | re.S)
RESPONSE = b"HTTP/1.1 204 No Content\r\n\r\n"


@dataclass(frozen=True)
class Call:
    pod: str
    change: int
    arrived: float


class Sink:
    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self._calls: defaultdict[str, list[Call]] = defaultdict(list)
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, caller: str) -> str:
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}/{caller}"

    def count(self, caller: str) -> int:
        return len(self._calls[caller])

    def verify(self, caller: str, changes: list[Change]) -> list[Call]:
        """Returns the caller's calls, which must be one for each change that alerts."""
        calls = list(self._calls[caller])
        made = Counter((call.pod, call.change) for call in calls)
        due = Counter((name_of(change.pod), change.number) for change in changes if change.alerts)
        if made != due:
            missing, extra = list(due - made), list(made - due)
            raise Failed(
                f"{caller} missed {len(missing)} calls {missing[:3]} "
                f"and made {len(extra)} too many {extra[:3]}"
            )
        return calls

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        pending = b""
        with connection, suppress(ConnectionError):
            while True:
                data, stamps, _, _ = connection.recvmsg(1 << 16, socket.CMSG_SPACE(TIMESPEC.size))
                if not data:
                    return
                pending += data
                head = HEAD.match(pending)
                if head is None or len(pending) < (end := head.end() + int(head[2])):
                    continue
                body, pending = json.loads(pending[head.end() : end]), pending[end:]
                seconds, nanos = TIMESPEC.unpack(stamps[0][2]) if stamps else (time.time(), 0)
                call = Call(body["name"], int(body["change"]), seconds + nanos / 1e9)
                self._calls[head[1].decode()].append(call)
                connection.sendall(RESPONSE)

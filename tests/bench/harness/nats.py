"""A NATS server with JetStream, on loopback."""

import json
import re
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from .process import Process


class Nats(Process):
    def __init__(self, name: str, directory: Path, binary: Path) -> None:
        command: list[str | Path] = [binary, "--jetstream", "--store_dir", directory]
        command += ["--addr", "127.0.0.1", "--port", "-1", "--http_port", "-1"]
        super().__init__(name, directory, command, {})

    def url(self) -> str:
        return f"nats://{self._address('client connections')}"

    def stored(self) -> float:
        """Returns the size of all streams in MiB."""
        with build_opener(ProxyHandler({})).open(f"http://{self._address('monitor')}/jsz") as page:
            return int(json.load(page)["bytes"]) / 2**20

    def _address(self, purpose: str) -> str:
        return str(re.findall(rf"{purpose} on (\S+)", self.log())[0])

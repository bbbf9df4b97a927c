"""A process under measurement, as Linux accounts for it."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .api import Failed, wait_until

MEMORY = {
    "anonymous": "Anonymous, MiB",
    "mapped": "Mapped, MiB",
    "pss": "PSS, MiB",
    "peak": "Peak RSS, MiB",
}


def memory_columns(scenario: str) -> dict[str, str]:
    return {f"{scenario} {measure}": title for measure, title in MEMORY.items()}


class Process:
    def __init__(
        self, name: str, directory: Path, command: list[str | Path], env: dict[str, str]
    ) -> None:
        """The output goes to a file in `directory`, which is also the process's home."""
        self.name, self.directory = name, directory
        self._log = directory / f"{name}.log"
        with self._log.open("wb") as log:
            self.started = time.monotonic()
            self._child = subprocess.Popen(
                command,
                cwd=directory,
                env={"PATH": os.environ["PATH"], "HOME": str(directory), **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_until(self, what: str, holds: Callable[[], bool], every: float = 0.05) -> None:
        def holds_while_alive() -> bool:
            self._require_alive()
            return holds()

        try:
            wait_until(f"{self.name} to {what}", holds_while_alive, every)
        except Failed as failure:
            raise Failed(f"{failure}; its log ends:\n{self.log()[-2000:]}") from None

    def cpu(self) -> float:
        """Seconds of user and system time so far, over all threads, past and present."""
        self._require_alive()
        # The clock id that clock_getcpuclockid(3) returns. /proc has a resolution of only 10 ms.
        return time.clock_gettime(~self._child.pid << 3 | 2)

    def memory(self, field: str) -> float:
        """Returns a field of /proc/PID/status or /proc/PID/smaps_rollup, in MiB."""
        self._require_alive()
        proc = Path(f"/proc/{self._child.pid}")
        lines = (proc / "status").read_text() + (proc / "smaps_rollup").read_text()
        return int(lines.split(f"\n{field}:")[1].split()[0]) / 1024

    def rss(self) -> float:
        return self.memory("VmRSS")

    def peak_rss(self) -> float:
        return self.memory("VmHWM")

    def memory_use(self) -> dict[str, float]:
        """Returns the figures of `MEMORY`."""
        return {
            "anonymous": self.memory("RssAnon"),
            "mapped": self.memory("RssFile") + self.memory("RssShmem"),
            "pss": self.memory("Pss"),
            "peak": self.peak_rss(),
        }

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def stop(self) -> None:
        self._child.terminate()
        self._child.wait()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def _require_alive(self) -> None:
        if self._child.poll() is not None:
            raise Failed(f"{self.name} ended with status {self._child.returncode}")

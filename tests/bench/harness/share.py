"""Limits a process to a share of one core, as a container's CPU limit does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .process import Process

PERIOD = 0.1


@contextmanager
def limited_to(share: float, process: Process) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(by_cgroup(share, process))
        except OSError:
            stack.enter_context(by_signals(share, process))
        yield


@contextmanager
def by_cgroup(share: float, process: Process) -> Iterator[None]:
    """Needs write permission on cgroup v1, where a child group affects no other process."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((path for _, kinds, path in lines if "cpu" in kinds.split(",")), None)
    if own is None:
        raise OSError("no cgroup v1 for CPU")
    group = Path(f"/sys/fs/cgroup/cpu{own}") / f"kreflex-bench-{process.pid}"
    group.mkdir()
    try:
        (group / "cpu.cfs_period_us").write_text(str(round(PERIOD * 1e6)))
        (group / "cpu.cfs_quota_us").write_text(str(round(share * PERIOD * 1e6)))
        (group / "cgroup.procs").write_text(str(process.pid))
        yield
    finally:
        for pid in (group / "cgroup.procs").read_text().split():
            (group.parent / "cgroup.procs").write_text(pid)
        group.rmdir()


@contextmanager
def by_signals(share: float, process: Process) -> Iterator[None]:
    """Pauses the process whenever it exceeds its share, until it is within it again."""
    done, step = threading.Event(), PERIOD / 10

    def throttle() -> None:
        used, credit = process.cpu(), 0.0
        while not done.wait(step):
            before, used = used, process.cpu()
            credit = min(credit + share * step, share * PERIOD) - (used - before)
            if credit < 0:
                process.signal(signal.SIGSTOP)
                done.wait(-credit / share)
                process.signal(signal.SIGCONT)
                credit = 0

    thread = threading.Thread(target=throttle, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

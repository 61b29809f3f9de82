"""Times a command and all its descendants, on Linux."""

import ctypes
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    memory_mib: float
    """The peak of the resident sets' sum."""
    other_cpu_s: float
    """What the rest of the machine used meanwhile: distrust a run where it is large."""


def machine_cpu_s() -> float:
    user, nice, system, _, _, irq, softirq, steal = Path("/proc/stat").read_text().split()[1:9]
    return sum(map(int, (user, nice, system, irq, softirq, steal))) / os.sysconf("SC_CLK_TCK")


def session_rss(session: int) -> int:
    pages = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getsid(int(pid)) == session:
                pages += int(Path("/proc", pid, "statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def measure(command: list[str], folder: Path) -> Cost:
    """Runs `command` in `folder`. The caller must have no other child."""
    # Orphans become our children, so that their time is counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    done, sampled, log = threading.Event(), [0], folder / "log"

    def sample() -> None:
        while not done.wait(0.1):
            sampled.append(session_rss(leader.pid))

    os.sync()
    machine_start, start = machine_cpu_s(), time.perf_counter()
    with log.open("w") as out:
        leader = subprocess.Popen(
            command, cwd=folder, stdout=out, stderr=out, start_new_session=True
        )
    threading.Thread(target=sample, daemon=True).start()
    cpu, largest = 0.0, 0
    try:
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, 0)
                if pid == leader.pid:
                    leader.returncode = os.waitstatus_to_exitcode(status)
                cpu += usage.ru_utime + usage.ru_stime
                largest = max(largest, usage.ru_maxrss * 1024)
    except KeyboardInterrupt:
        # In a session of its own, the command has not heard the terminal's.
        os.killpg(leader.pid, signal.SIGTERM)
        raise
    wall = time.perf_counter() - start
    done.set()
    if leader.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{log.read_text(errors='replace')[-4000:]}")
    # A JVM starting a child briefly counts twice, so a peak must last for two samples.
    sustained = max(map(min, pairwise(sampled)), default=0)
    return Cost(wall, cpu, max(largest, sustained) / 2**20, machine_cpu_s() - machine_start - cpu)

"""Bytewax, as one process a core with a snapshot every second."""

import socket
import subprocess
import sys

from bench.peers import CORES, LOOPBACK, SCRATCH, TARGET, main, run


def free_address() -> str:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return f"{LOOPBACK}:{probe.getsockname()[1]}"


def checkins_python() -> None:
    TARGET.mkdir()
    run(sys.executable, "-m", "bytewax.recovery", SCRATCH, CORES)
    command = [sys.executable, "-m", "bytewax.run", "bench.peers.bytewax_flow:build()"]
    command += ["-r", str(SCRATCH), "-s1", "-b0"]
    command += ["-a", ";".join(free_address() for _ in range(CORES))]
    processes = [subprocess.Popen([*command, "-i", str(rank)]) for rank in range(CORES)]
    codes = [process.wait() for process in processes]
    if any(codes):
        sys.exit("bytewax failed")


main(checkins_python)

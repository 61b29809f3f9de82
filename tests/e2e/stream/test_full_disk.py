"""A local stream whose scratch disk has no room ends, says so, and loses nothing."""

import json
import subprocess
from random import Random

import pytest

from e2e.stream.jobs import checkpointed, folder, lines, read_sink, sink, step, stream
from sites import BIN
from sites.base import TIMEOUT

NAMESPACE = ["unshare", "--map-root-user", "--mount"]
LIMITS = {
    "tmpfs": (NAMESPACE, "mount -t tmpfs -o size=512k tmpfs small", "No space left"),
    "ulimit": ([], "ulimit -f 512", "File too large"),
}


@pytest.mark.parametrize("kept", ["sink lines", "slates"])
@pytest.mark.parametrize("limit", LIMITS)
def test_a_full_scratch_disk_ends_the_run_by_name(local, limit, kept):
    wrapper, shrink, cause = LIMITS[limit]
    if subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("this host allows no mount namespace")
    keys = [Random(n).randbytes(100).hex() for n in range(30_000)]
    local.files.write("in/1", lines({"k": key} for key in keys))
    count = step("count", "in", update={"builtin": "count"})
    # Slates reach the scratch disk when they do not fit their cache.
    work = {"steps": [count], "slateCache": "1Mi"} if kept == "slates" else {"sinks": [sink("in")]}
    job = stream(sources=[folder(key="k")], checkpointInterval="1h", **work)
    local.files.write("job.yaml", json.dumps(job))
    (local.root / "small").mkdir()

    script = f'{shrink} && exec "$0" run job.yaml --state small'
    done = subprocess.run(
        [*wrapper, "sh", "-c", script, BIN / "slatemill"],
        cwd=local.root,
        env=local.env,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 1, done.stderr
    last_words = done.stderr.splitlines()[-1]
    assert "scratch folder" in last_words
    assert cause in last_words
    assert done.stderr.count("EpochBegan") == 1

    assert local.slatemill("run", "job.yaml", "--state", "small").returncode == 0
    if kept == "slates":
        assert checkpointed(local, "count") == dict.fromkeys(keys, 1)
    else:
        assert sorted(event["key"] for event in read_sink(local)) == sorted(keys)

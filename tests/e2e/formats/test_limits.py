"""Input past a limit is refused quickly, by name, and in little memory."""

import gzip
import resource

import pytest

from e2e.batch.jobs import batch, shell
from e2e.stream.jobs import folder, halted, step, stream

# Of heap and stacks, for each process. A process that asks for more aborts.
MEMORY_CAP = 768 << 20


def start_under_a_memory_cap(site, job):
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, before[1]))
    try:
        return site.start(job)
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def failure_under_a_memory_cap(site, job):
    message = start_under_a_memory_cap(site, job).failed()
    assert site.files.names("out") == []
    return message


def write_endless_line(site):
    eight_gib = gzip.compress(b"x" * (8 << 20)) * 1024
    site.files.write("in/endless.gz", gzip.compress(b'{"k": "first"}\n') + eight_gib)


@pytest.mark.parametrize(
    ("input_format", "cause"),
    [
        ("lines", "line 2 is longer than the limit of 64 MiB"),
        ("wholeFile", "larger than the 256 MiB that wholeFile takes"),
    ],
)
def test_a_small_archive_that_unpacks_to_an_endless_line_is_refused(local, input_format, cause):
    write_endless_line(local)
    job = batch(input={"paths": ["in/"], "format": input_format}, workers=1)
    message = failure_under_a_memory_cap(local, job)
    assert "endless.gz" in message
    assert cause in message


def test_a_stream_halts_on_such_an_archive_too(local):
    write_endless_line(local)
    job = stream(sources=[folder(key="k")], steps=[step("n", "in", update={"builtin": "count"})])
    message = halted(local, start_under_a_memory_cap(local, job))
    assert "endless.gz" in message
    assert "line 2 is longer than the limit of 64 MiB" in message


def test_a_function_that_writes_an_endless_line_is_refused(local):
    local.files.write("in/small", "a\n")
    job = batch(map=shell("cat /dev/zero"), workers=1, maxAttempts=1)
    assert "a line of more than 128 MiB" in failure_under_a_memory_cap(local, job)


def test_a_split_size_that_makes_too_many_tasks_is_refused(local):
    local.files.write("in/text", "a\n" * 100_001)
    job = batch(input={"paths": ["in/"], "splitSize": 1}, workers=1)
    assert "more than 200000 tasks" in failure_under_a_memory_cap(local, job)

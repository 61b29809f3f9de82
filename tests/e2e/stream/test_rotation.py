"""Files that are appended to, rotated, compressed and copied, during a run or between two."""

import gzip
import json
import threading
from pathlib import Path
from signal import SIGINT, SIGKILL

import pytest

from e2e.stream.faults import end, kill
from e2e.stream.jobs import counter, holders, read_sink, sink, stream, wait_for_events
from e2e.stream.logs import Logs
from sites.base import wait_for


def appended(logs):
    logs.append("app.log", logs.fresh())


def renamed(logs):
    logs.append("app.log", logs.fresh())
    logs.rename("app.log", "app.log.1")
    logs.write("app.log", logs.fresh())


def copied_and_truncated(logs):
    logs.rename("app.log.1", "app.log.2")
    logs.write("app.log.1", logs.read("app.log"))
    logs.write("app.log", logs.fresh(9))


def compressed_beside(logs):
    logs.append("app.log.1", logs.fresh())
    logs.write("app.log.1.gz", gzip.compress(logs.read("app.log.1")))


def compressed_in_place(logs):
    logs.remove("app.log.1")
    logs.write("app.log.2.gz", gzip.compress(logs.read("app.log.2") + logs.fresh()))
    logs.remove("app.log.2")


def replaced(logs):
    logs.remove("app.log")
    logs.write("app.log", logs.fresh())


CHANGES = [
    appended,
    renamed,
    copied_and_truncated,
    compressed_beside,
    compressed_in_place,
    replaced,
]


def test_each_line_counts_once_whatever_happens_to_its_file_between_runs(logs):
    logs.write("app.log", logs.fresh(20_000))
    logs.run()
    for change in CHANGES:
        change(logs)
        logs.run()


def test_each_line_counts_once_whatever_happens_to_its_file_while_it_is_followed(logs):
    logs.write("app.log", logs.fresh(20_000))
    job = logs.site.start(logs.job(True))
    for number, change in enumerate(CHANGES):
        logs.wait(job)
        change(logs)
        if number % 2:
            job.signal(job.until(lambda: holders(job), "an epoch was live")[0], SIGKILL)
    logs.check(job)


@pytest.mark.parametrize("pattern", ["", "*.log"])
def test_a_busy_log_is_rotated_under_a_job_that_is_killed(local, pattern):
    logs, stop = Logs(local), threading.Event()
    logs.write("app.log", logs.fresh())
    job = local.start(logs.job(True, pattern))
    logs.wait(job)

    def write():
        while not stop.wait(0.002):
            with lock:
                data = logs.fresh(5)
                logs.append("app.log", data[:20])
                logs.append("app.log", data[20:])

    lock, writer = threading.Lock(), threading.Thread(target=write)
    writer.start()
    try:
        for number in range(4):
            wait_for_events(job, len(logs.expected) + 50)
            if number == 2:
                job.signal(holders(job)[0], SIGKILL)
            with lock:
                if number % 2:
                    logs.write(f"app.log.{number}", logs.read("app.log"))
                else:
                    logs.rename("app.log", f"app.log.{number}")
                logs.write("app.log", b"")
    finally:
        stop.set()
        writer.join()
    logs.check(job, pattern=pattern)


def test_a_file_that_is_partly_read_is_finished_under_its_new_name_first(logs):
    logs.write("app.log", logs.fresh(3000))
    job = logs.site.start(logs.job(True, maxRate=200))
    wait_for_events(job, 1)
    job.close()
    assert counter(job) < 3000
    logs.write("old.gz", gzip.compress(logs.read("app.log")))
    logs.write("app.log", logs.fresh())
    logs.run()


@pytest.mark.parametrize("form", ["json", "text"])
def test_a_half_written_line_waits_for_its_end(logs, form):
    manifest = stream(sources=[logs.source(True, format=form)], sinks=[sink("in")])
    logs.write("a", b'{"k": "one"}\r\n{"k": "tw')
    logs.write("b", b'{"k": "later"}\n')
    job = logs.site.start(manifest)
    wait_for_events(job, 2)
    assert counter(job) == 2
    logs.append("a", b'o"}\r')
    wait_for_events(job, 3)
    logs.append("a", b'\n{"k": "three"}\n')
    wait_for_events(job, 4)
    end(logs.site, job)
    values = [event["value"] for event in read_sink(logs.site)]
    keys = [(json.loads(value) if form == "text" else value)["k"] for value in values]
    assert sorted(keys) == ["later", "one", "three", "two"]


def test_a_last_object_needs_no_line_end_and_is_not_read_again_when_it_gets_one(logs):
    logs.write("a", logs.fresh().rstrip())
    job = logs.site.start(logs.job(True))
    logs.wait(job)
    logs.append("a", b"\n" + logs.fresh())
    logs.check(job)


@pytest.mark.parametrize("follow", [False, True])
def test_files_that_merely_hold_the_same_both_count_and_copies_in_progress_wait(logs, follow):
    same, unfinished = logs.fresh(), ["c._COPYING_", "d.part", "e.tmp", "f.crdownload"]
    logs.write("a", same)
    logs.write("b", same)
    for name in unfinished:
        logs.write(name, b'{"k": "cut')
    logs.expected = dict.fromkeys(logs.expected, 2)
    job = logs.site.start(logs.job(True)) if follow else logs.run()
    logs.wait(job)
    logs.write("a2", same)
    logs.expected = dict.fromkeys(logs.expected, 3)
    for name in unfinished:
        logs.write(name, logs.fresh())
        logs.rename(name, name[0])
    if follow:
        logs.wait(job)
        job.close()
    logs.run()


def test_a_copy_that_is_seen_before_its_original_is_truncated_is_not_counted(logs):
    logs.write("app.log", logs.fresh())
    job = logs.site.start(logs.job(True))
    logs.wait(job)
    logs.write("app.log.1", logs.read("app.log"))
    logs.write("seen", logs.fresh())
    logs.wait(job)
    logs.write("app.log", logs.fresh())
    logs.check(job)


def test_a_compressor_that_is_still_writing_is_waited_for(local):
    logs = Logs(local)
    logs.write("a", logs.fresh(5000))
    job, packed = local.start(logs.job(True)), gzip.compress(logs.read("a"))
    logs.wait(job)
    logs.write("a.gz", packed[: len(packed) // 2])
    logs.write("seen", logs.fresh())
    logs.wait(job)
    logs.append("a.gz", packed[len(packed) // 2 :])
    logs.remove("a")
    logs.write("z", logs.fresh())
    logs.check(job)


def test_appending_to_a_large_file_reads_little_of_it_again(local):
    def bytes_read():
        io = Path(f"/proc/{job.workers()[0].removeprefix('worker-')}/io").read_text()
        return int(io.split()[1])

    logs = Logs(local)
    logs.write("app.log", (json.dumps({"k": "old", "pad": "x" * 1000}) + "\n").encode() * 32_000)
    logs.expected["old"] = 32_000
    job = local.start(logs.job(True))
    logs.wait(job)
    before = bytes_read()
    for _ in range(5):
        logs.append("app.log", logs.fresh())
        logs.wait(job)
    assert bytes_read() - before < 4 << 20
    logs.check(job)


@pytest.mark.parametrize("number", [SIGINT, SIGKILL])
def test_a_run_that_is_stopped_while_it_follows_files_prints_no_panic(logs, number):
    logs.write("a", logs.fresh())
    manifest = logs.job(True)
    manifest["spec"]["sources"] += [logs.source(True, key="k", name=f"in{n}") for n in range(8)]
    manifest["spec"]["steps"][0]["from"] += [f"in{n}" for n in range(8)]
    job = logs.site.start(manifest)
    wait_for_events(job, 27)
    job.signal_coordinator(number)
    wait_for(lambda: job.process.poll() is not None and not job.processes(), "every process to end")
    assert "panic" not in job.events()


@pytest.mark.parametrize("pattern", ["", "*.log"])
def test_a_new_log_counts_in_full_though_it_starts_like_the_one_that_was_rotated(local, pattern):
    logs = Logs(local)
    first = logs.fresh(1)
    logs.write("app.log", first)
    logs.run(pattern=pattern)
    logs.append("app.log", logs.fresh())
    logs.rename("app.log", "app.log.1")
    logs.write("app.log", first + logs.fresh())
    logs.expected["k0"] = 2
    logs.run(pattern=pattern)


def test_a_new_log_counts_in_full_though_it_starts_like_one_that_was_purged(local):
    logs = Logs(local)
    first = logs.fresh(1)
    logs.write("app.log.1", first)
    logs.write("app.log", logs.fresh())
    logs.run()
    logs.remove("app.log.1")
    logs.run()
    logs.rename("app.log", "app.log.1")
    logs.write("app.log", first + logs.fresh())
    logs.expected["k0"] = 2
    logs.run()


def test_a_folder_of_more_files_than_are_kept_in_memory_counts_each_line_once(local):
    """Under this limit 4,096 are, so most are first deferred, and later settled."""
    logs = Logs(local)
    for n in range(9000):
        logs.write(f"{n:04}", logs.fresh(1))
    (logs.folder / "link").hardlink_to(logs.folder / "0000")
    job = logs.job(True)
    job["spec"]["resources"] = {"limits": {"memory": "128Mi"}}
    job = local.start(job)
    logs.wait(job)

    def change(first):
        names = [f"{first + n:04}" for n in range(5)]
        logs.append(names[0], logs.fresh())
        logs.rename(names[1], f"renamed-{first}")
        logs.write(f"{names[2]}.gz", gzip.compress(logs.read(names[2])))
        (logs.folder / f"link-{first}").hardlink_to(logs.folder / names[3])
        logs.remove(names[4])
        logs.write(f"-early-{first}", logs.fresh())

    change(10)
    logs.wait(job)
    kill(job)
    change(20)
    logs.wait(job)
    # More are renamed than one listing takes.
    for n in range(100, 4400):
        logs.rename(f"{n:04}", f"old-{n}")
    logs.write("last", logs.fresh())
    logs.check(job)

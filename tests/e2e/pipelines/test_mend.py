"""A failed job without `reuse` keeps its finished tasks for the mended one that takes its place."""

import os
import shutil

import pytest

from e2e.batch.jobs import ONE_SLOT, batch, shell
from e2e.pipelines.histories import CHANGES, History
from e2e.pipelines.jobs import pipeline, python, read_json, rows_in, step
from sites import wait_for

IN_TURN = {"workers": 1, "resources": ONE_SLOT, "maxAttempts": 1}
FILES = 4


def copying(**spec):
    """It fails on a file that says `bad`. Each attempt leaves its file's name in the file `ran`."""
    script = 'echo "$mapreduce_map_input_file" >> "$RAN"; awk "/bad/ { exit 3 } { print }"'
    input = {"paths": ["in/"], "splitSize": "6"}
    return batch(**({"input": input, "map": shell(script)} | IN_TURN | spec))


class Copies:
    def __init__(self, local):
        self.local, self.log = local, local.home / "ran"
        self.env = [{"name": "RAN", "value": str(self.log)}]
        for number in range(FILES):
            self.write(number, "bad" if number >= 2 else "old")

    def write(self, number, word):
        self.local.files.write(f"in/{number}", f"{word} {number}\n")

    def start(self, **spec):
        """Gives the numbers of the files that were read, once the job has ended."""
        self.log.write_text("")
        job = self.local.start(copying(**({"env": self.env} | spec)))
        wait_for(job.outcome, "the job's end")
        return sorted({int(line[-1]) for line in self.log.read_text().splitlines()})

    def assert_whole(self, folder="out"):
        assert self.local.jobs[-1].outcome() == "Succeeded"
        given = b"".join(self.local.files.read(f"in/{number}") for number in range(FILES))
        assert self.local.files.lines(folder) == given.splitlines()
        assert self.local.jobs[-1].status()["counters"]["outputRecords"] == FILES
        assert [
            it for it in self.local.files.names(".slatemill/job") if "/" in it and "logs/" not in it
        ] == []


def test_finished_parts_outlast_several_failures_and_show_only_at_the_end(local):
    copies = Copies(local)
    assert copies.start()[:3] == [0, 1, 2]
    assert local.jobs[-1].status()["keptTasks"] == 2
    assert local.files.names("out") == []
    shutil.rmtree(local.root / "out")

    assert copies.start(input={"paths": ["misspelt/"]}) == []
    copies.write(2, "new")
    assert copies.start() == [2, 3]
    assert local.jobs[-1].status()["keptTasks"] == 3
    assert local.files.names("out") == []

    copies.write(3, "new")
    assert copies.start() == [3]
    assert "3 task(s) that the failed job had finished" in local.jobs[-1].events()
    copies.assert_whole()


@pytest.mark.parametrize("change", ["file", "code", "env", "output", "replace", "damage"])
def test_what_the_mend_touches_runs_again(local, change):
    copies, spec = Copies(local), {}
    copies.start()
    copies.write(2, "new")
    copies.write(3, "new")
    if change == "file":
        before = (local.root / "in/1").stat()
        (local.root / "in/1").write_text("new 1\n")
        os.utime(local.root / "in/1", ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "code":
        spec["files"] = {"helper.sh": ""}
    elif change == "env":
        spec["env"] = [*copies.env, {"name": "OTHER", "value": "1"}]
    elif change == "output":
        spec["output"] = {"path": "other/"}
    elif change == "replace":
        local.arguments = ["--replace"]
    else:
        [part] = local.root.glob(".slatemill/job/*/shelved/map-1.*")
        part.unlink()
    assert copies.start(**spec) == ([1, 2, 3] if change in ("file", "damage") else [0, 1, 2, 3])
    copies.assert_whole(spec.get("output", {}).get("path", "out"))


@pytest.mark.parametrize(("opts_out", "kept"), [(False, 6), (True, 0)])
def test_a_mended_last_step_runs_alone_though_earlier_data_was_freed(local, opts_out, kept):
    for number in range(2):
        local.files.write(f"src/{number}.jsonl", f'{{"n": {number}}}\n')

    def job(last):
        steps = [
            step("first", "src", map=shell("cat"), **({"reuse": False} if opts_out else {})),
            step("second", "first", map={"sql": "select n + 1 as n from first"}),
            step("last", "second", map={"sql": f"select {last} as n from second"}),
        ]
        source = rows_in("jsonl", splitSize="9", schema={"n": "bigint"})
        return pipeline(
            [source], steps, [{"from": "last", "path": "out/", "format": "jsonl"}], **IN_TURN
        )

    assert "no good" in local.start(job("if(n > 0, error('no good'), n)")).failed()
    assert not list(local.root.glob(".slatemill/job/*/stages/step[12]-*/*"))
    counters = local.run(job("n * 10"))["counters"]
    assert read_json(local) == [{"n": 10}, {"n": 20}]
    assert counters.get("tasksReused", 0) == kept


def test_a_step_whose_tables_have_swapped_their_sources_runs_again(local):
    local.files.write("src/a.jsonl", '{"n": 1}\n')

    def job(one, other, last):
        steps = [
            step(name, "src", map={"sql": f"select {n} as n from src"})
            for name, n in [("two", 2), ("ten", 10)]
        ]
        less = "select (select n from one) - (select n from other) as n from src"
        steps += [
            step("less", "src", map={"sql": less}),
            step("last", "less", map={"sql": f"select {last} as n from less"}),
        ]
        tables = [{"name": "one", "from": one}, {"name": "other", "from": other}]
        output = {"from": "last", "path": "out/", "format": "jsonl"}
        return pipeline([rows_in("jsonl")], steps, [output], tables=tables, **IN_TURN)

    assert "no good" in local.start(job("two", "ten", "if(n < 0, error('no good'), n)")).failed()
    local.run(job("ten", "two", "n"))
    assert read_json(local) == [{"n": 8}]


def test_a_failed_job_is_replaced_though_its_variable_is_no_longer_set(local):
    copies = Copies(local)
    local.env["TOKEN"] = "secret"
    token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}
    copies.start(env=[*copies.env, token])
    del local.env["TOKEN"]
    copies.write(2, "new")
    copies.write(3, "new")
    local.arguments = ["--replace"]
    copies.start()
    copies.assert_whole()


def test_kept_dead_letters_still_count_against_their_limit(local):
    for number in range(3):
        local.files.write(f"src/{number}.jsonl", '{"n": 1}\n{broken\n')
    source = rows_in("jsonl", splitSize="17", schema={"n": "bigint"})
    output = {"from": "copy", "path": "out/", "format": "lines"}
    job = pipeline([source], [step("copy", "src", map=shell("cat"))], [output], **IN_TURN)
    job["spec"] |= {"onError": "deadLetter", "maxDeadLetters": 2}
    for _ in range(2):
        assert "3 records are bad" in local.start(job).failed()
    job["spec"]["maxDeadLetters"] = 3
    counters = local.run(job)["counters"]
    assert (counters["deadLetters"], counters["tasksReused"] >= 3) == (3, True)
    assert len(local.files.names("out/_dead-letters")) == 3


FAULT = """
def faulty(function):
    def call(*arguments):
        place = [function.__name__, os.environ["mapreduce_task_partition"]]
        assert open(os.environ["FAULT"]).read().split() != place
        return function(*arguments)
    return call

scale, tag, mix, fold = map(faulty, [scale, tag, mix, fold])
"""


class FaultyHistory(History):
    """Its jobs have no `reuse`, and fail in the function and task that the file `fault` names."""

    def job(self, name, cache, out):
        job = super().job(name, cache, out)
        spec = job["spec"]
        del spec["reuse"]
        spec["files"]["app.py"] += FAULT
        spec["env"].append({"name": "FAULT", "value": str(self.site.root / "fault")})
        spec["inputs"][0]["splitSize"] = "450"
        spec |= {"maxAttempts": 1, "maxDeadLetters": len(self.files())}
        return job


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.history) for seed in range(1, 12))]
)
def test_any_mend_gives_the_bytes_of_a_fresh_job(local, seed):
    history, kept = FaultyHistory(local, seed), 0
    history.draw_pipeline()
    changes = [it for it in CHANGES if it not in (History.damage_cache, History.kill_a_run)]
    for n, change in enumerate([id, *history.random.sample(changes, 6 if seed else 1)]):
        function = history.random.choice(["fold", "tag", "mix", "scale"] if n else ["fold"])
        local.files.write("fault", f"{function} {history.random.randrange(2 if n else 1)}")
        wait_for(local.start(history.job("job", None, "out")).outcome, "the job's end")
        local.files.write("fault", "")
        change(history)
        found, count = history.result("job", None)
        assert found == history.result(f"fresh{n}", None)[0], change.__name__
        kept += count
    assert kept


ROUNDS = """
import os

def grow(row, ctx):
    assert open(os.environ["FAULT"]).read() != str(row["n"])
    with open(os.environ["RAN"], "a") as log:
        print(row["n"], file=log)
    ctx.count("sum", row["n"])
    with ctx.open(f"seen-{row['n']}") as file:
        file.write(b"once")
    ctx.write({"k": row["k"], "n": row["n"] + ctx.table("strides")[row["k"]]["stride"]})
"""


class Rounds:
    """Counts up from 1 in rounds, and fails at the number in the file `fault`."""

    def __init__(self, local):
        self.local, self.log = local, local.home / "ran"
        local.files.write("src/a.jsonl", '{"k": "a", "n": 1}\n')

    def run(self, fault="", last="n", stride=1, until=5):
        """Gives the numbers that the rounds were called on."""
        self.log.write_text("")
        self.local.files.write("fault", str(fault))
        steps = [
            step("stride", "src", map={"sql": f"select k, {stride} as stride from src"}),
            step("grown", "src", map=python("grow"), by=["k"]),
            step("last", "grown", map={"sql": f"select {last} as n from grown"}),
        ]
        paths = {"RAN": self.log, "FAULT": self.local.root / "fault"}
        job = pipeline(
            [rows_in("jsonl", schema={"k": "text", "n": "bigint"})],
            steps,
            [{"from": "last", "path": "out/", "format": "jsonl"}],
            app=ROUNDS,
            tables=[{"name": "strides", "from": "stride", "key": "k"}],
            repeat={
                "steps": ["grown"],
                "feed": {"src": "grown"},
                "max": 9,
                "until": f"counters.sum >= {until}",
            },
            env=[{"name": name, "value": str(path)} for name, path in paths.items()],
            **IN_TURN,
        )
        wait_for(self.local.start(job).outcome, "the job's end")
        return list(map(int, self.log.read_text().split()))

    def assert_saw(self, seen, result):
        assert read_json(self.local) == [{"n": result}]
        assert self.local.jobs[-1].status()["counters"]["sum"] == sum(seen)
        files = [it for it in self.local.files.names("out") if it.startswith("seen")]
        assert files == [f"seen-{n}" for n in seen]
        assert not list(self.local.root.glob(".slatemill/job/*/stages/*/*"))


BAD_LAST = "if(n > 0, error('no good'), n)"


def test_rounds_go_on_where_they_failed_and_a_mended_later_step_runs_alone(local):
    rounds = Rounds(local)
    assert rounds.run(fault=3) == [1, 2]
    assert rounds.run(fault=5) == [3, 4]
    assert rounds.run(last=BAD_LAST) == [5]
    assert rounds.run(last="n * 10") == []
    rounds.assert_saw([1, 2, 3, 4, 5], 60)


@pytest.mark.parametrize(
    ("fault", "mend", "ran", "seen"),
    [
        (4, {"stride": 2}, [1, 3, 5], [1, 3, 5]),
        (4, {"until": 6}, [4, 5, 6], [1, 2, 3, 4, 5, 6]),
        # The result of the first round is gone, and after the last so is the table.
        (4, {"until": 1}, [1], [1]),
        ("", {"until": 6}, [1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6]),
    ],
)
def test_rounds_are_kept_as_far_as_the_mended_job_would_run_them_alike(
    local, fault, mend, ran, seen
):
    rounds = Rounds(local)
    rounds.run(fault, last=BAD_LAST)
    assert rounds.run(**mend) == ran
    rounds.assert_saw(seen, seen[-1] + mend.get("stride", 1))

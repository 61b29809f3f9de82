"""With `reuse`, a job gives the bytes that it would give with an empty cache, and does less."""

from collections import Counter

import pytest

from e2e.batch.jobs import (
    assert_counted,
    batch,
    probed_wordcount,
    shell,
    tasks_run,
    wordcount,
    write_texts,
)
from e2e.pipelines.histories import CHANGES, History
from e2e.pipelines.jobs import explain
from e2e.stream.jobs import folder, lines, step, stream
from sites import manifest, wait_for

REUSE = {"reuse": {"path": "cache/"}}
OUT = {"path": "out/", "overwrite": True}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.history) for seed in range(1, 12))]
)
def test_any_history_gives_the_bytes_of_an_empty_cache(local, seed):
    history, reused = History(local, seed), 0
    history.draw_pipeline()
    history.result("first", "cache/")
    for n, change in enumerate(history.random.sample(CHANGES, len(CHANGES))):
        change(history)
        found, count = history.result(f"warm{n}", "cache/")
        expected, none = history.result(f"cold{n}", f"empty{n}/")
        assert (found, none) == (expected, 0), change.__name__
        assert found[1] == 20 * len(history.files())
        assert any("a0.txt" in name for name in found[0])
        assert count == 0 or change is not History.change_image
        reused += count
    assert reused > 10


@pytest.mark.needs_pods
def test_only_new_files_are_read_and_with_none_no_function_is_called(site):
    texts = write_texts(site)

    def run(name):
        before = tasks_run(site)
        job = probed_wordcount(site, name=name, output=OUT, **REUSE)
        job["spec"]["files"] = {
            file: text.replace("{attempt}'", "{os.urandom(4).hex()}'")
            for file, text in job["spec"]["files"].items()
        }
        counters = site.run(job)["counters"]
        assert_counted(site, texts)
        ran = Counter(task.split("-")[0] for task in (tasks_run(site) - before).elements())
        return ran, counters

    assert run("first")[0] == {"map": 4, "reduce": 2}
    ran, counters = run("same")
    assert (ran, counters["tasksReused"]) == ({}, 6)
    assert counters["bytesReused"] >= sum(len(text.encode()) for text in texts.values())
    texts["in/text-1b.txt"] = "one more file\n"
    site.files.write("in/text-1b.txt", texts["in/text-1b.txt"])
    assert run("more")[0] == {"map": 1, "reduce": 2}


def test_an_edit_redoes_its_step_and_later_ones_and_explain_says_so(local):
    history = History(local, 1)
    history.result("first", "cache/")
    before = local.files.names("")

    def told():
        return explain(local, history.job("job", "cache/", "out"))

    assert all(": 0 of " in line for line in told())
    history.knobs["gap"] += 1
    scaled, reduce = told()[0], next(it for it in told() if it.startswith("folded reduce"))
    assert scaled == "scaled map: 0 of 5 tasks run, 5 reused"
    assert reduce.startswith("folded reduce: 2 of 2 tasks run, 0 reused: changed: ")
    local.files.write("in/new.jsonl", history.text())
    assert told()[0] == "scaled map: 1 of 6 tasks run, 5 reused: new or changed: in/new.jsonl"
    history.knobs["constant"] += 1
    assert told()[0].startswith("scaled map: 6 of 6 tasks run, 0 reused: changed: ")
    assert {*local.files.names("")} - {*before} == {"explained.yaml", "in/new.jsonl"}


def test_a_step_can_opt_out_and_the_steps_after_it_follow_what_it_gave(local):
    write_texts(local, files=1)
    steps = [
        {"name": "dice", "from": ["in"], "map": shell("cat >/dev/null; date +%N"), "reuse": False},
        {"name": "copy", "from": ["dice"], "map": shell("cat")},
    ]
    outputs = [{**OUT, "from": step["name"], "path": step["name"]} for step in steps]
    spec = {"inputs": [{"name": "in", "paths": ["in/"]}], "steps": steps, "outputs": outputs}
    seen = set()
    for name in ["first", "second"]:
        local.run(manifest("MapReduceJob", name, **spec, **REUSE))
        assert local.files.lines("copy") == local.files.lines("dice")
        seen.update(local.files.lines("copy"))
    assert len(seen) == 2


def test_a_value_from_elsewhere_is_part_of_a_name(local):
    write_texts(local, files=1)
    secret = {"name": "AWS_WORD", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    for word in ["one", "two"]:
        local.env["AWS_WORD"] = word
        say = shell("cat >/dev/null; echo $AWS_WORD")
        local.run(batch(word, map=say, env=[secret], output=OUT, **REUSE))
        assert local.files.lines("out") == [word.encode()]


def test_a_failed_job_that_is_mended_keeps_its_maps(local):
    texts = write_texts(local)
    spec = {"maxAttempts": 1, "reducers": 1, **REUSE}
    local.start(wordcount(reduce=shell("exit 1"), combine={"builtin": "sum"}, **spec)).failed()
    mended = wordcount(reduce=shell("cat"), combine={"builtin": "sum"}, **spec)
    assert local.run(mended)["counters"]["tasksReused"] == len(texts)


def test_entries_go_once_they_have_been_unused_for_keep_for(local):
    texts = write_texts(local)
    brief = {"reuse": {"path": "cache/", "keepFor": "1s"}, "output": OUT}
    local.run(wordcount("first", **brief))
    first = {name for name in local.files.names("cache") if "-map-" in name or "-reduce-" in name}
    assert len(first) > len(texts)
    local.files.write("other/a", "other words\n")

    def have_gone():
        local.run(batch(f"job{len(local.jobs)}", input={"paths": ["other/"]}, **brief))
        return not first & {*local.files.names("cache")}

    wait_for(have_gone, "a later job removed them")


def test_a_job_ends_right_while_its_cache_is_emptied_under_it(local):
    texts = write_texts(local)
    hold = "probe.wait_for('go')"
    # The maps are the same in both jobs, and only the second's reducers wait.
    first = probed_wordcount(local, name="first", before_reduce=hold, output=OUT, **REUSE)
    local.mark("go")
    local.run(first)
    (local.root / "probe/go").unlink()
    second = first | {"metadata": {"name": "second"}}
    second["spec"]["reduce"] = {"command": ["python3", "-u", "reduce.py"]}
    second["spec"] |= {"workers": 1, "resources": {"limits": {"cpu": "1"}}}
    job = local.start(second)
    job.until(lambda: job.leases("reduce"), "a reducer had a lease")
    assert job.status()["counters"]["tasksReused"] == len(texts)
    (local.root / "cache").rename(local.root / "gone")
    local.mark("go")
    job.succeeded()
    assert_counted(local, texts)


def test_jobs_share_a_cache_while_each_cleans_it(local):
    texts = write_texts(local)
    brief = {"path": "cache/", "keepFor": "1s"}
    for wave in range(3):
        names = [f"job-{wave}-{n}" for n in range(3)]
        jobs = [local.start(wordcount(name, output={"path": name}, reuse=brief)) for name in names]
        for name, job in zip(names, jobs, strict=True):
            job.succeeded()
            assert_counted(local, texts, name)


def test_cleaning_deletes_nothing_that_the_cache_did_not_write(local):
    own = [f"data/{'d4' * 16}/{name}" for name in ["1700000000000-log", "entry.json"]]
    for name in own:
        local.files.write(name, "mill\n")
    reuse = {"path": "data/"}
    assert "overlaps" in local.start(batch(input={"paths": ["data/"]}, reuse=reuse)).failed()
    assert sorted(f"data/{name}" for name in local.files.names("data")) == own
    write_texts(local, files=1)
    local.run(batch(reuse=reuse))
    assert [local.files.read(name) for name in own] == [b"mill\n"] * 2


def test_the_slates_of_two_steps_are_told_apart(local):
    local.files.write("in/a", lines({"user": user, "venue": "cafe"} for user in ["ann", "bob"]))
    steps = [step(key, "in", key=key, update={"builtin": "count"}) for key in ["user", "venue"]]
    local.run(stream("counts", sources=[folder()], steps=steps, workers=1))
    for key, expected in {"user": [b"ann\t1", b"bob\t1"], "venue": [b"cafe\t2"]}.items():
        source = {"slates": {"statePath": "state/", "step": key}}
        local.run(batch(key, input=source, output=OUT, **REUSE))
        assert sorted(local.files.lines("out")) == expected

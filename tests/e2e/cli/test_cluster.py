"""A day's work with the command line, with no S3 credentials and no port-forward of one's own."""

import gzip
import json
import random
from textwrap import dedent

import yaml

from e2e.batch.jobs import ONE_SLOT, batch, shell, word_counts, wordcount, write_texts
from e2e.cli.user import on_terminal
from e2e.stream.jobs import START, by_key, folder, lines, read_sink, sink, step, stream
from e2e.stream.runs import decoded
from sites import REPO, wait_for
from sites.cluster import SECRET
from sites.local import free_address


def test_files_go_up_a_job_runs_and_its_output_comes_back(user, cluster):
    bucket, texts = f"s3://{cluster.bucket.name}", write_texts(user)
    user.ask("cp", "in", f"{bucket}/in/")
    assert {f"in/{name}" for name in cluster.files.names("in")} == set(texts)

    user.files.write("tag.sh", 'sed "s/^/$TAG/"\n')
    count = wordcount(output={"path": "counts/", "compression": "gzip"}, workers=1)
    count["metadata"] = {"generateName": "count-"}
    tag = batch("tag", after=["count"], input={"paths": ["counts/"]}, workers=1)
    tag["spec"]["map"] = {"command": ["sh", "tag.sh"]}
    done = user.call("submit", user.save(tag, count), "--file", "tag.sh", "--env", "TAG=#")
    assert done.returncode == 0, done.stderr
    assert not {"\x1b", "\r"} & set(done.stderr), "no progress bar off a terminal"
    drawn_name, tag_name = done.stdout.split()
    assert drawn_name.startswith("mapreducejob.slatemill.dev/count-")
    assert sorted(user.ask("status", "-o", "name").split()) == [drawn_name, tag_name]

    assert sorted(user.ask("cat", f"{bucket}/counts/").encode().splitlines()) == word_counts(texts)
    user.ask("cp", ":out/", "back", "--job", "tag")
    assert sorted(user.files.lines("back")) == [b"#" + line for line in word_counts(texts)]
    listed = [row.split() for row in user.ask("ls", "out", "--job", "tag").splitlines()]
    stored = [f"out/{name}" for name in cluster.files.names("out")]
    assert listed == [[str(len(cluster.files.read(name))), name] for name in stored]

    theirs = json.loads(cluster.kubectl("get", "mrj/tag", "-o", "json"))
    assert json.loads(user.ask("status", "tag", "-o", "json"))["status"] == theirs["status"]
    assert user.ask("status").splitlines()[-1].split()[:2] == ["mrj/tag", "Succeeded"]
    assert user.call("status", "sj/tag").returncode == 2


def test_the_bundled_bucket_needs_no_name_and_copies_are_exact(user, cluster):
    book = "examples/data/books/the-mill.txt"
    assert user.ask("cat", book) == (REPO / book).read_text()
    missing = user.call("cat", "no/such/file")
    assert (missing.returncode, "no/such/file" in missing.stderr) == (1, True)

    # The first takes a multipart upload.
    files = {"big.gz": gzip.compress(random.Random(0).randbytes(20 << 20), 0), "é + 1%/_a b": b""}
    for name, data in files.items():
        user.files.write(f"up/{name}", data)
    user.ask("cp", "up", f"s3://{cluster.bucket.name}/kept")
    user.ask("cp", f"s3://{cluster.bucket.name}/kept", "down")
    assert user.files.names("down") == cluster.files.names("kept") == sorted(files)
    assert all(user.files.read(f"down/{name}") == data for name, data in files.items())
    user.files.write("one.txt", "1")
    user.ask("cp", "one.txt", f"s3://{cluster.bucket.name}/kept")
    assert cluster.files.read("kept/one.txt") == b"1"

    (user.root / "linked").mkdir()
    (user.root / "linked/é + 1%").symlink_to(user.home)
    refused = user.call("cp", f"s3://{cluster.bucket.name}/kept", "linked")
    assert (refused.returncode, "symbolic link" in refused.stderr) == (1, True)
    assert not (user.home / "_a b").exists()


def test_a_failure_is_explained_after_its_pods_have_gone_and_its_logs_go_with_it(user, cluster):
    cluster.files.write("in/a", "line\n")
    script = "echo the first clue >&2; seq 2000 >&2; echo out of chalk >&2; exit 9"
    file = user.save(batch(files={"f": script}, map=shell(". ./f"), maxAttempts=2, workers=1))
    code, drawn = on_terminal(user, "submit", file, "-n", cluster.namespace)
    assert code == 1, drawn
    assert all(part in drawn for part in ["░", "out of chalk", "slatemill logs mrj/job"]), drawn

    wait_for(lambda: not cluster.api.pods(cluster.namespace, ""), "the pods' end")
    status = user.call("status", "job")
    assert (status.returncode, "code 9" in status.stdout) == (1, True)
    assert "the first clue" not in status.stdout
    logs = user.ask("logs", "job")
    assert "[map-0.1] the first clue\n[map-0.1] 1\n" in logs
    assert "[map-0.2] 2000\n[map-0.2] out of chalk\n" in logs
    [failed_job] = {name.split("/")[0] for name in cluster.files.names("_slatemill/logs")}

    # The mended file takes the failed job's place.
    mended = batch(map=shell("echo all is well >&2; cat"), workers=1)
    user.ask("submit", "--detach", user.save(mended))
    assert user.ask("logs", "job", "--follow") == "[map-0.1] all is well\n"
    user.ask("status", "job", "--watch")
    assert cluster.files.lines("out") == [b"line"]
    assert cluster.files.names(f"_slatemill/logs/{failed_job}") == []

    # Logs that cannot be deleted do not hold their job, and are named.
    [left] = {name.split("/")[0] for name in cluster.files.names("_slatemill/logs")}
    cluster.kubectl("delete", "secret", SECRET)
    cluster.kubectl("delete", "mrj/job")
    said = f"logs may be left under _slatemill/logs/{left}/"
    wait_for(lambda: said in cluster.kubectl("get", "events"), "the Event")


def test_submit_hands_kept_work_over_and_a_deletion_frees_it(user, cluster):
    def submit(*flags, **spec):
        copy = {"input": {"paths": ["in/"], "splitSize": "6"}, "map": shell("grep -v bad")}
        job = batch(**copy, **spec, workers=1, resources=ONE_SLOT, maxAttempts=1)
        return user.call("submit", user.save(job), *flags)

    def kept():
        found = cluster.kubectl("get", "mrj/job", "-o", "jsonpath={.status.keptTasks}")
        return int(found or 0)

    for number, word in enumerate(["old", "old", "bad"]):
        cluster.files.write(f"in/{number}", f"{word} {number}\n")
    assert submit().returncode == 1
    assert wait_for(kept, "the failed job kept its work") == 2
    cluster.kubectl(
        "patch", "mrj/job", "--type=merge", "-p", '{"spec":{"ttlSecondsAfterFinished":0}}'
    )
    wait_for(lambda: not cluster.kubectl("get", "mrj", "-o", "name"), "the job's deletion")
    assert cluster.files.names("_slatemill/jobs") == cluster.bucket.uploads("out/part-00000") == []

    assert submit().returncode == 1
    assert submit("--detach", suspend=True).returncode == 0
    wait_for(lambda: "Suspended" in cluster.kubectl("get", "mrj/job"), "the mended job was seen")
    cluster.kubectl("delete", "mrj/job")
    assert cluster.files.names("_slatemill/jobs") == cluster.bucket.uploads("out/part-00000") == []

    assert submit().returncode == 1
    cluster.files.write("in/2", "new 2\n")
    done = submit()
    assert done.returncode == 0, done.stderr
    assert cluster.files.lines("out") == [b"old 0", b"old 1", b"new 2"]
    assert cluster.kubectl("get", "mrj/job", "-o", "jsonpath={.status.counters.tasksReused}") == "2"
    assert cluster.files.names("_slatemill/jobs") == []


NOTES = """
    def note(event, slate, ctx):
        assert event.value["n"] != ctx.args["refuses"]
        ctx.items.put(event.value["n"], ctx.table("names")[event.key]["name"])
        ctx.emit(event.key, event.value["n"])
        return (slate or 0) + 1
"""


def test_a_stream_is_saved_rewound_replayed_and_erased(user, cluster):
    def feed(name, *numbers):
        events = ({"user": key, "n": n, "ts": START + n} for n in numbers for key in "ab")
        cluster.files.write(f"in/{name}", lines(events))

    def shows(expected, *words):
        wait_for(lambda: user.call("slates", *words, "--job", "job").stdout == expected, expected)

    cluster.files.write("names.csv", "user,name\na,Ann\nb,Bo\n")
    user.files.write("project/lib/app.py", dedent(NOTES))
    notes = step("notes", "in", update={"python": "lib.app:note", "args": {"refuses": 2}})
    job = stream(
        sources=[folder(follow=True, key="user", time="ts")],
        tables=[{"name": "names", "paths": ["names.csv"], "format": "csv", "key": "user"}],
        steps=[notes, step("days", "notes", window={"size": "1d"}, update={"builtin": "count"})],
        sinks=[sink("notes")],
        eventTime={"maxDelay": "0s", "idleTimeout": "3s"},
        onError="deadLetter",
        workers=1,
    )
    feed("0", 1)
    user.ask("submit", user.save(job), "--code", "project")
    shows("a\t1\nb\t1\n", "get", "notes", "b", "a", "nobody")
    assert "first is checkpoint" in user.call("savepoint", "job", "first").stderr
    assert user.ask("checkpoints", "job").count("first") == 1
    feed("1", 2, 3)
    wait_for(lambda: len(read_sink(cluster)) == 4, "the later results")
    assert user.call("rewind", "job", "--to", "none").returncode == 2
    assert "out/: 1 later file(s) are moved" in user.call("rewind", "job", "--to", "first").stderr
    wait_for(lambda: user.ask("dead-letters", "job").count("\n") == 2, "the dead letters")

    notes["update"]["args"]["refuses"] = 0
    user.ask("submit", user.save(job), "--code", "project")
    user.ask("dead-letters", "job", "--replay")
    shows("".join(f'{{"key":{n},"value":"Ann"}}\n' for n in [1, 2, 3]), "items", "notes", "a")
    assert json.loads(user.ask("slates", "windows", "days", "a", "--job", "job"))["value"] == 3
    assert "State:" in user.ask("status", "job")

    erase = ["slates", "erase", "*", "a", "--job", "job", "--purge"]
    assert "the savepoint first" in user.call(*erase).stderr
    user.ask("savepoint", "job", "first", "--delete")
    shows("3\n", "get", "notes", "a")
    wait_for(lambda: user.call(*erase).returncode == 0, "the purge")
    shows("b\t3\n", "dump", "notes")
    state = b"".join(
        decoded(cluster.files.read(f"state/{it}")) for it in cluster.files.names("state")
    )
    assert (b"Ann" in state, b'"Bo"' in state) == (False, True)
    assert by_key(read_sink(cluster)) == {"a": [1, 3, 2], "b": [1, 3, 2]}


def test_a_stream_is_submitted_edited_and_read_live_and_at_rest(user, cluster):
    keys = [f"user/{n:04}" for n in range(2500)]
    cluster.files.write("in/a.jsonl", lines({"user": key} for key in [*keys, "a\tb", keys[7]]))
    count = step("count", "in", update={"builtin": "count"})
    job = stream(sources=[folder(follow=True, key="user")], steps=[count], workers=1)
    user.ask("submit", user.save(job))

    expected = '"a\\tb"\t1\n' + "".join(f"{key}\t{1 + (key == keys[7])}\n" for key in keys)
    wait_for(lambda: "sourceEvents   2502" in user.ask("status", "job"), "every event")
    for suspend in [False, True]:
        if suspend:
            user.ask("submit", user.save({**job, "spec": job["spec"] | {"suspend": True}}))
            wait_for(lambda: not cluster.api.pods(cluster.namespace, ""), "the pod's end")
        assert user.ask("slates", "dump", "count", "--job", "job") == expected
        assert user.ask("slates", "get", "count", keys[7], "--job", "job") == "2\n"
        assert user.call("slates", "get", "count", "nobody", "--job", "job").returncode == 1

    # As with kubectl, a field that has left the file leaves the job: here, `suspend`.
    count["update"] = {"python": "absent:f"}
    cluster.files.write("in/b.jsonl", lines([{"user": "late"}]))
    done = user.call("submit", user.save(job))
    assert (done.returncode, "absent" in done.stderr) == (1, True), done.stderr


def test_an_editor_of_one_namespace_submits_waits_and_replaces_in_their_own_context(user, cluster):
    account = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", "rolebinding", "editor", "--clusterrole=edit", account)
    config = yaml.safe_load(cluster.kubectl("config", "view", "--minify", "--flatten"))
    token = cluster.kubectl("create", "token", "default").strip()
    config["users"].append({"name": "editor", "user": {"token": token}})
    context = config["contexts"][0]["context"] | {"user": "editor", "namespace": cluster.namespace}
    config["contexts"].append({"name": "team", "context": context})
    user.files.write("config", yaml.safe_dump(config))

    def call(*words):
        return user.slatemill(*words, "--kubeconfig", "config", "--context", "team")

    code = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}}
    done = call("submit", user.save(batch(after=["absent"]), code), "--timeout=1s", "-o=json")
    assert (done.returncode, "nothing was stopped" in done.stderr) == (1, True), done.stderr
    first = json.loads(done.stdout)["metadata"]
    assert first["namespace"] == cluster.namespace
    assert cluster.api.get(f"{cluster.path}/configmaps/code")

    changed = user.save(wordcount(after=["absent"]))
    refused = call("submit", changed)
    assert (refused.returncode, "give --replace" in refused.stderr) == (2, True), refused.stderr
    done = call("submit", changed, "--replace", "--detach", "-o=yaml")
    assert yaml.safe_load(done.stdout)["metadata"]["uid"] != first["uid"]

    # A replacement that the cluster refuses, and one that a finalizer holds up.
    second = cluster.kubectl("get", "mrj/job", "-o=jsonpath={.metadata.uid}")
    bad = batch(after=["absent"]) | {"metadata": {"name": "job", "labels": {"a": "not valid"}}}
    refused = call("submit", user.save(bad), "--replace")
    assert (refused.returncode, "nothing was replaced" in refused.stderr) == (2, True)
    assert cluster.kubectl("get", "mrj/job", "-o=jsonpath={.metadata.uid}") == second
    finalize = ["patch", "mrj/job", "--type=merge", "--patch"]
    cluster.kubectl(*finalize, '{"metadata": {"finalizers": ["example.test/held"]}}')
    late = call("submit", user.save(batch(after=["absent"])), "--replace", "--timeout=1s")
    assert f"{cluster.namespace} " in user.ask("status", "-A")
    cluster.kubectl(*finalize, '{"metadata": {"finalizers": []}}')
    assert (late.returncode, "still being deleted" in late.stderr) == (1, True), late.stderr

    elsewhere = batch("elsewhere", after=["absent"], workers=0, suspend=True)
    elsewhere["spec"]["storage"] = {"endpoint": f"http://{free_address()}"}
    user.files.write("job.yaml", json.dumps(elsewhere))
    assert call("submit", "job.yaml", "--detach").returncode == 0
    refused = call("logs", "elsewhere")
    assert (refused.returncode, "your own AWS credentials" in refused.stderr) == (2, True)

    for words, right in [(["status", "-A"], "cannot list"), (["ls"], 'get resource "services"')]:
        refused = call(*words)
        assert (refused.returncode, right in refused.stderr) == (1, True), refused.stderr


def test_a_file_resumes_after_its_finished_jobs_unless_their_code_has_changed(user, cluster):
    cluster.files.write("in/a", "line\n")
    picked = {"path": "picked/", "overwrite": True}
    pick = batch("pick", map={"command": ["sh", "pick.sh"]}, output=picked, workers=1)
    pick["spec"]["filesFrom"] = [{"configMap": "code"}]
    check = batch("check", after=["pick"], input={"paths": ["picked/"]}, map=shell("grep good"))
    check["spec"] |= {"maxAttempts": 1, "workers": 1}

    def submit(word):
        code = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}}
        code["data"] = {"pick.sh": f"echo {word}"}
        done = user.call("submit", user.save(code, pick, check), "-o=json")
        return done.returncode, json.loads(done.stdout)["items"][0]["metadata"]["uid"]

    first = submit("bad")
    assert (first[0], submit("bad")) == (1, first)
    assert submit("good")[0] == 0
    assert cluster.files.lines("out") == [b"good"]


def test_a_submit_neither_ignores_a_change_nor_redoes_what_kubectl_applied(user, cluster):
    cluster.files.write("in/a", lines([{"k": "a"}]))

    def submit(label, *jobs):
        code = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}}
        code["data"] = {"app.py": f"def label(event, slate, ctx):\n    return {label!r}\n"}
        return user.call("submit", user.save(code, *jobs), "-o=json")

    shared = {"filesFrom": [{"configMap": "code"}], "workers": 1}
    steps = [step("label", "in", update={"python": "app:label"})]
    live = stream("live", sources=[folder(follow=True, key="k")], steps=steps, **shared)
    for label in ["old", "new"]:
        assert submit(label, live).returncode == 0
        cluster.files.write(f"in/{label}", lines([{"k": label}]))
        slate = wait_for(
            lambda k=label: user.call("slates", "get", "label", k, "--job", "live").stdout, "it"
        )
        assert json.loads(slate) == label

    copy = batch("copy", map=shell("cat"), **shared)
    cluster.kubectl("apply", "-f", str(user.root / user.save(copy)))
    cluster.kubectl("wait", "--for=condition=Complete", "mrj/copy", "--timeout=120s")
    uid = cluster.kubectl("get", "mrj/copy", "-o=jsonpath={.metadata.uid}")
    assert uid in submit("new", copy, live).stdout

    def slow(day):
        env, output = [{"name": "DAY", "value": day}], {"path": "slow/"}
        return user.save(batch("slow", map=shell("sleep 600"), env=env, output=output, workers=1))

    user.ask("submit", "--detach", slow("first"))
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Running", "mrj/slow", "--timeout=120s")
    refused = user.call("submit", slow("second"))
    assert (refused.returncode, "its env has changed" in refused.stderr) == (2, True)

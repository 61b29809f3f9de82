"""`slatemill.testing` gives what a real job gives."""

import json

import pytest
from slatemill.testing import MapStep, UpdateStep, run_map, run_reduce

from e2e.batch.jobs import batch
from e2e.stream.jobs import read_sink
from sites import manifest

APP = """
from slatemill import BatchContext, Event, StreamContext

def split(line, ctx: BatchContext):
    for word in line.split():
        ctx.emit(word, {"file": ctx.file, "n": ctx.args["n"]})
        ctx.count("words")

def gather(key, values, ctx: BatchContext):
    ctx.emit((key, 1), list(values))

def rekey(event: Event, ctx: StreamContext):
    ctx.emit(event.value["n"] % 2, (event.value["n"],), time=event.time + 1)

def keep(event: Event, slate, ctx: StreamContext):
    seen = (slate or {"0": []})["0"]
    seen.append(event.value)
    ctx.emit(event.key, seen, to="seen")
    ctx.count("kept")
    if event.value == [3]:
        raise ValueError("three")
    return ctx.DELETE if event.value == [2] else {0: seen}
"""
app = {}
exec(APP, app)


def test_batch_functions(local):
    local.files.write("in/a", "é b\né\n")
    functions = {
        "map": {"python": "app:split", "args": {"n": 2}},
        "reduce": {"python": "app:gather"},
    }
    status = local.run(batch(files={"app.py": APP}, reducers=1, **functions))

    mapped = run_map(app["split"], ["é b", "é"], args={"n": 2}, file="in/a")
    groups = {}
    for key, value in sorted(line.split("\t") for line in mapped.lines):
        groups.setdefault(key, []).append(value)
    reduced = run_reduce(app["gather"], groups)
    assert [line.encode() for line in reduced.lines] == local.files.lines("out")
    assert mapped.counters == {"words": status["counters"]["words"]} == {"words": 3}


def test_stream_functions(local):
    events = [{"n": n, "t": 10 * n} for n in range(7)]
    local.files.write("in/a", "".join(f"{json.dumps(event)}\n" for event in events))
    job = manifest(
        "StreamJob",
        files={"app.py": APP},
        sources=[{"name": "in", "files": {"path": "in/", "follow": False}, "time": "t"}],
        steps=[
            {"name": "rekey", "from": ["in"], "map": {"python": "app:rekey"}},
            {
                "name": "keep",
                "from": ["rekey"],
                "update": {"python": "app:keep"},
                "outputs": ["seen"],
            },
        ],
        sinks=[{"from": "keep.seen", "files": {"path": "out/"}}],
        state={"path": "state/"},
        onError="deadLetter",
    )
    status = local.run(job)

    rekey, keep, seen = MapStep(app["rekey"]), UpdateStep(app["keep"], outputs=["seen"]), []
    for event in events:
        [(key, value, time, _)] = rekey.send("", event, time=event["t"])
        if value == [3]:
            with pytest.raises(ValueError, match="three"):
                keep.send(key, value, time=time)
        else:
            seen += keep.send(key, value, time=time)

    sunk = sorted(read_sink(local), key=lambda event: event["time"])
    assert sunk == [{"key": key, "value": value, "time": time} for key, value, time, _ in seen]
    dump = local.slatemill("slates", "dump", "keep", "--state", "state/").stdout.splitlines()
    assert keep.slates == {key: json.loads(slate) for key, slate in map(str.split, dump)}
    assert keep.counters["kept"] == status["counters"]["kept"] == 6

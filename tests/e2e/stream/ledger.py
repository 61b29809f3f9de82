"""An order-sensitive job's functions, for `python:` and, run as a script, for `command:`.

examples/rust-job/src/stream.rs has the same two in Rust.
"""

import json
import sys


def add(slate, amount):
    count, checksum = (slate["count"], slate["checksum"]) if slate else (0, 0)
    return {"count": count + 1, "checksum": (checksum * 31 + amount) % 1_000_000_007}


def by_user(event, ctx):
    ctx.emit(event.value["user"], event.value["amount"])


def ledger(event, slate, ctx):
    slate = add(slate, event.value)
    ctx.emit(event.key, slate["checksum"])
    return slate


def answer(request):
    if "events" not in request:
        return {"emit": [{"key": request["value"]["user"], "value": request["value"]["amount"]}]}
    slate, emit = request["slate"], []
    for event in request["events"]:
        slate = add(slate, event["value"])
        emit.append({"key": request["key"], "value": slate["checksum"]})
    return {"slate": slate, "emit": emit}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)

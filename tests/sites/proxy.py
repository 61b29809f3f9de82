"""An HTTP proxy that misbehaves on cue. In a pod: proxy.py PORT UPSTREAM UPSTREAM_PORT [RULES].

`PUT /-/rules` replaces its rules, and `GET /-/rules` gives them with how often each has struck.
A rule has a `fault`; `request` and `reply`, patterns that must be found there; `every`, to strike
only each nth match; and `times`, the most that it strikes.

    busy    answers 503, and passes nothing on
    drop    hangs up, and passes nothing on
    stall   says nothing until the caller hangs up
    hold    passes the request on only once the rule has been removed
    cut     passes on half of the reply
    lose    passes the request on, and hangs up in place of the reply
"""

import json
import re
import socket
import sys
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Lock
from typing import Any

Rule = dict[str, Any]

CLOSE = b"connection: close\r\n\r\n"
rules: list[Rule] = []
held: list[Rule] = []
counting = Lock()


def strike(faults: set[str], request: bytes, reply: bytes = b"") -> Rule:
    """The first rule of these faults whose turn it is; empty if there is none."""
    with counting:
        for rule in rules:
            seen = {"request": request, "reply": reply}
            found = (re.search(rule.get(part, "").encode(), text) for part, text in seen.items())
            if rule["fault"] in faults and all(found):
                rule["matched"] = rule.get("matched", 0) + 1
                is_spent = rule["struck"] == rule.get("times")
                if rule["matched"] % rule.get("every", 1) == 0 and not is_spent:
                    rule["struck"] += 1
                    return rule
    return {}


class Relay(StreamRequestHandler):
    """One request for each connection, so that each meets the rules."""

    def handle(self) -> None:
        with suppress(OSError):
            head = b""
            while (line := self.rfile.readline()).strip():
                head += b"" if line.lower().startswith(b"connection:") else line
            length = re.search(rb"(?im)^content-length: *(\d+)", head)
            body = self.rfile.read(int(length[1]) if length else 0)
            if b" /-/rules" in head:
                self.wfile.write(control(body))
            elif head:
                self.wfile.write(self.relay(head + CLOSE + body))

    def relay(self, request: bytes) -> bytes:
        rule = strike({"busy", "drop", "stall", "hold"}, request)
        match rule.get("fault"):
            case "busy":
                return b"HTTP/1.1 503 Slow Down\r\ncontent-length: 0\r\n" + CLOSE
            case "drop":
                return b""
            case "stall":
                self.rfile.read()
                return b""
            case "hold":
                held.append(rule)
                while any(other is rule for other in rules):
                    time.sleep(0.05)
                reply = pass_on(request)
                held.pop()
                return reply
        reply = pass_on(request)
        fault = strike({"cut", "lose"}, request, reply).get("fault")
        return {"cut": reply[: len(reply) // 2], "lose": b""}.get(str(fault), reply)


def pass_on(request: bytes) -> bytes:
    with socket.create_connection((sys.argv[2], int(sys.argv[3]))) as upstream:
        upstream.sendall(request)
        return upstream.makefile("rb").read()


def control(body: bytes) -> bytes:
    if body:
        rules[:] = [rule | {"struck": 0} for rule in json.loads(body)["rules"]]
    text = json.dumps({"rules": rules, "held": len(held)}).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n%s%s" % (len(text), CLOSE, text)


class Server(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 256


if __name__ == "__main__":
    rules[:] = [rule | {"struck": 0} for rule in json.loads(sys.argv[4] if sys.argv[4:] else "[]")]
    Server(("", int(sys.argv[1])), Relay).serve_forever()

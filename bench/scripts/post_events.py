"""Posts to the worker of its own pod: `post_events.py EVENTS POSTS CLIENTS KEYED`.

Each client sends that many posts of that many events, each after the answer to the last.
"""

import socket
import sys
import uuid

BODIES = 50


def body(events: int, number: int) -> bytes:
    users = range(number * events, (number + 1) * events)
    return "".join(f'{{"user":"u{n * 7919 % 100003}","amount":{n}}}\n' for n in users).encode()


def main(events: int, posts: int, clients: int, keyed: int) -> None:
    bodies = [body(events, number) for number in range(BODIES)]
    connections = [socket.create_connection(("127.0.0.1", 8080)) for _ in range(clients)]
    head = b"POST /v1/sources/events?wait=false HTTP/1.1\r\nHost: localhost\r\n"
    for post in range(posts):
        text = bodies[post % BODIES]
        for connection in connections:
            key = f"Idempotency-Key: {uuid.uuid4()}\r\n".encode() if keyed else b""
            connection.sendall(b"%s%sContent-Length: %d\r\n\r\n%s" % (head, key, len(text), text))
        for connection in connections:
            answer = b""
            while not answer.endswith(b"}\n") and (more := connection.recv(4096)):
                answer += more
            if not answer.startswith(b"HTTP/1.1 202"):
                sys.exit(f"a post got {answer!r}")


main(*map(int, sys.argv[1:]))

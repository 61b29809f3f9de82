"""A MinIO, the chart's or one on loopback, and a proxy that delays and counts its requests."""

import os
import re
import select
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fcntl import F_SETPIPE_SZ, fcntl
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import urlopen

from sites import wait_for
from sites.local import free_address

PIPE_BYTES = 1 << 20


class Traffic(NamedTuple):
    requests: int
    read_bytes: int
    written_bytes: int

    def since(self, earlier: "Traffic") -> "Traffic":
        return Traffic(*(now - then for now, then in zip(self, earlier, strict=True)))


@dataclass(frozen=True)
class Minio:
    env: dict[str, str]
    """The AWS variables that reach it."""
    home: Path
    """Where its client may keep files."""

    def mc(self, *words: str | Path) -> str:
        """Runs MinIO's client, to which this server is `s3/`."""
        keys = f"{self.env['AWS_ACCESS_KEY_ID']}:{self.env['AWS_SECRET_ACCESS_KEY']}"
        host = self.env["AWS_ENDPOINT_URL"].replace("://", f"://{keys}@")
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "MC_HOST_s3": host}
        return subprocess.check_output(["mc", "--quiet", *words], env=env, text=True)

    def traffic(self, bucket: str) -> Traffic:
        """What the server has counted for the bucket so far."""
        words = f"admin prometheus metrics s3 api --api-version v3 --bucket {bucket}"
        metrics = self.mc(*words.split())

        def total(name: str) -> int:
            values = re.findall(rf"^minio_bucket_api_{name}{{.*}} (\S+)$", metrics, re.MULTILINE)
            return round(sum(map(float, values)))

        # These metrics are named from the client's side.
        return Traffic(*map(total, ["total", "traffic_received_bytes", "traffic_sent_bytes"]))


@contextmanager
def own_minio(home: Path) -> Iterator[Minio]:
    address, user, password = free_address(), "bench", os.urandom(16).hex()
    env = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(home)}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "PATH": os.environ["PATH"]}
    keys = {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password, "AWS_REGION": "us-east-1"}

    def is_ready() -> bool:
        with suppress(OSError), urlopen(f"http://{address}/minio/health/cluster"):
            return True
        return False

    words = ["minio", "server", "--quiet", "--address", address, str(home / "objects")]
    with subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(is_ready, "MinIO")
            yield Minio(keys | {"AWS_ENDPOINT_URL": f"http://{address}"}, home)
        finally:
            server.kill()


class Proxy(ThreadingTCPServer):
    """Holds back the start of each request. Requests wait side by side, as over a long wire."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, minio: Minio, delay_s: float) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream = urlsplit(minio.env["AWS_ENDPOINT_URL"])
        self.delay_s = delay_s
        self.env = minio.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}"}
        self.methods: list[bytes] = []
        """Of every request so far, with LIST for a listing."""


class Relay(BaseRequestHandler):
    """One connection. A request starts when the client speaks after the server has.

    Bytes are spliced, never copied, so that the proxy's own cost does not hide the delay.
    """

    server: Proxy

    def handle(self) -> None:
        upstream = self.server.upstream
        outlet, inlet = os.pipe()
        fcntl(inlet, F_SETPIPE_SZ, PIPE_BYTES)
        with (
            suppress(OSError),
            socket.create_connection((upstream.hostname, upstream.port or 80)) as store,
        ):
            self.relay(self.request, store, inlet, outlet)
        os.close(inlet)
        os.close(outlet)

    def relay(self, client: socket.socket, store: socket.socket, inlet: int, outlet: int) -> None:
        for end in client, store:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        speaker = store
        while True:
            last, speaker = speaker, select.select([client, store], [], [])[0][0]
            if (last, speaker) == (store, client) and (start := client.recv(512, socket.MSG_PEEK)):
                is_list = b"list-type=" in start.partition(b"\r")[0]
                self.server.methods.append(b"LIST" if is_list else start.partition(b" ")[0])
                time.sleep(self.server.delay_s)
            listener = store if speaker is client else client
            if not (left := os.splice(speaker.fileno(), inlet, PIPE_BYTES)):
                return
            while left:
                left -= os.splice(outlet, listener.fileno(), left)


@contextmanager
def proxy_to(minio: Minio, delay_s: float) -> Iterator[Proxy]:
    with Proxy(minio, delay_s) as proxy:
        Thread(target=proxy.serve_forever).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()

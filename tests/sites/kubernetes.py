"""The test cluster: kubectl for what a user would type, and plain requests for what is polled."""

import json
import socket
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import boto3
from botocore.config import Config

from sites.base import REPO, Json, wait_for

SYSTEM = "slatemill"
"""The chart's namespace, and the name of its release."""
OPERATOR_ACCOUNT = f"system:serviceaccount:{SYSTEM}:{SYSTEM}-operator"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases/{SYSTEM}-operator"


def command(*words: str | Path, stdin: str = "") -> str:
    """A program's output. Its failure raises an error that holds its stderr."""
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, cwd=REPO)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, words))}: {done.stderr}")
    return done.stdout


def rig(*words: str, stdin: str = "") -> str:
    return command(REPO / "tests/cluster", *words, stdin=stdin)


def may(user: str, namespace: str, *action: str) -> bool:
    """Whether RBAC lets `user` do this."""
    words = ["kubectl", "auth", "can-i", "--as", user, "--namespace", namespace, *action]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.stdout.startswith(("yes", "no")), done.stderr
    return done.stdout.startswith("yes")


def cluster_environment() -> dict[str, str]:
    """The variables that reach the test cluster, and never any other."""
    listing = command("bash", "-ec", 'exports=$(tests/cluster env); eval "$exports"; env -0')
    pairs = (entry.split("=", 1) for entry in listing.split("\0") if entry)
    return {name: value for name, value in pairs if name.startswith(("AWS_", "KUBECONFIG", "PATH"))}


def s3_client(env: dict[str, str]) -> Any:
    return boto3.client(
        "s3",
        # A MinIO that is killed closes no connection, and the default is to wait for a minute.
        config=Config(read_timeout=10),
        endpoint_url=env["AWS_ENDPOINT_URL"],
        region_name=env["AWS_REGION"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
    )


class Api:
    """Starting kubectl for every poll would take a core, so one `kubectl proxy` serves them all."""

    def __init__(self, folder: Path) -> None:
        self.socket = folder / "api.sock"
        self.proxy = subprocess.Popen(
            ["kubectl", "proxy", "--unix-socket", self.socket], stdout=subprocess.DEVNULL
        )
        wait_for(self.socket.exists, "kubectl proxy")

    def request(self, method: str, path: str, body: Json | None = None) -> str | None:
        """The reply's body, or None if there is no such object."""
        connection = HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(str(self.socket))
            headers = {"Content-Type": "application/json"}
            connection.request(method, path, json.dumps(body) if body else None, headers)
            reply = connection.getresponse()
            text = reply.read().decode(errors="backslashreplace")
        if reply.status == 404:
            return None
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path}: {text}")
        return text

    def get(self, path: str, **query: str) -> Json:
        """An object or a list; empty if there is none."""
        found: Json = json.loads(self.request("GET", f"{path}?{urlencode(query)}") or "{}")
        return found

    def pods(self, namespace: str, selector: str) -> list[Json]:
        return list(
            self.get(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)["items"]
        )

    def replicas(self) -> list[Json]:
        """The operator's pods, but for those that are going."""
        pods = self.pods(SYSTEM, "app.kubernetes.io/component=operator")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def leader(self) -> Json | None:
        """The replica that holds the Lease, once it alone has the label that workers follow."""
        holder = self.get(LEASE).get("spec", {}).get("holderIdentity")
        labelled = [p for p in self.replicas() if "slatemill.dev/leader" in p["metadata"]["labels"]]
        return labelled[0] if [pod["metadata"]["name"] for pod in labelled] == [holder] else None

    def operator(self) -> Json:
        """The leader's pod."""
        return wait_for(self.leader, "an operator to lead")

    def close(self) -> None:
        self.proxy.terminate()
        self.proxy.wait()

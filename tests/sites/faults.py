"""Ways to disturb the test cluster, each of which leaves it as it was."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.request import urlopen

from sites.base import REPO, Json, wait_for
from sites.cluster import SECRET, ClusterSite
from sites.kubernetes import SYSTEM, Api, command, rig

CHART = "charts/slatemill"
MINIO = f"{SYSTEM}-minio.{SYSTEM}.svc"
NODE = "test.slatemill.dev/node"
# Patterns of S3 requests, for a proxy's rules.
COMPLETING = r"^POST \S+/part-\d+\?\S*uploadId="
CLEANING = r"(?s)^POST \S+\?delete.*_slatemill/jobs/"
RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def install_chart(api: Api, *flags: str) -> None:
    """Installs or upgrades the release, to the tests' values and these flags."""
    words = ["helm", "upgrade", "--install", SYSTEM, CHART, "--namespace", SYSTEM, "--wait"]
    command(*words, "--force-conflicts", "--values", "tests/rig/values.yaml", *flags)
    api.operator()
    wait_for_minio()


def wait_for_minio() -> None:
    def is_ready() -> bool:
        url = f"{os.environ['AWS_ENDPOINT_URL']}/minio/health/cluster"
        with suppress(OSError), urlopen(url, timeout=5):
            return True
        return False

    wait_for(is_ready, "MinIO")


@contextmanager
def cordoned(node: str) -> Iterator[None]:
    try:
        command("kubectl", "cordon", node)
        yield
    finally:
        command("kubectl", "uncordon", node)


@contextmanager
def broken(harm: str, mend: str) -> Iterator[None]:
    """Runs one command of tests/cluster, and afterwards another."""
    try:
        rig(*harm.split())
        yield
    finally:
        rig(*mend.split())


def proxy_container(port: int, upstream: str, upstream_port: int, *rules: Json) -> Json:
    source = (REPO / "tests/sites/proxy.py").read_text()
    arguments = [str(port), upstream, str(upstream_port), json.dumps(rules)]
    return {
        "name": f"proxy-{port}",
        "image": "localhost/slatemill-worker:dev",
        "command": ["python3", "-c", source, *arguments],
        "securityContext": RESTRICTED,
    }


class Proxy:
    """tests/sites/proxy.py, as it runs in a pod."""

    def __init__(self, site: ClusterSite, pod: str, port: int) -> None:
        self.api, self.path = site.api, f"{site.path}/pods/{pod}:{port}/proxy/-/rules"

    def set(self, *rules: Json) -> None:
        self.api.request("PUT", self.path, {"rules": rules})

    def struck(self) -> list[int]:
        """How often each rule has struck."""
        return [rule["struck"] for rule in self.state()["rules"]]

    def release(self) -> None:
        """Drops the rules, and waits until the requests that they held have been answered."""
        self.set()
        wait_for(lambda: not self.state()["held"], "the held requests' answers")

    def state(self) -> Json:
        return dict(json.loads(self.api.request("GET", self.path) or ""))


class FaultyS3(Proxy):
    """A proxy in front of MinIO, on node 1 and in the site's namespace."""

    def __init__(self, site: ClusterSite) -> None:
        super().__init__(site, "s3", 9000)
        probe = {
            "readinessProbe": {
                "tcpSocket": {"port": 9000},
                "periodSeconds": 1,
                "timeoutSeconds": 30,
            }
        }
        spec = {
            "containers": [proxy_container(9000, MINIO, 9000) | probe],
            "nodeSelector": {NODE: "1"},
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        }
        site.create("pods", "s3", spec=spec)
        site.kubectl("wait", "--for=condition=Ready", "pod/s3", "--timeout=120s")
        address = wait_for(
            lambda: site.api.get(f"{site.path}/pods/s3")["status"].get("podIP"), "its address"
        )
        self.storage = {"endpoint": f"http://{address}:9000", "credentialsSecret": SECRET}
        """As a job's `storage`."""

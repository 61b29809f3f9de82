"""Metrics, as a real Prometheus takes them, and the examples that are written on them."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from e2e.batch.jobs import batch, shell
from e2e.cli.test_schedules import get, scheduled, set_last_time
from e2e.cli.user import forwarded, leader, started
from e2e.stream.jobs import START, counter, folder, lines, step, stream
from sites import BIN, REPO, example, manifest, wait_for
from sites.cluster import ClusterJob
from sites.kubernetes import command
from sites.local import free_address

ALERTS = REPO / "examples/monitoring/alerts.yml"
SCALER = example("monitoring/scale-on-lag.yml")["spec"]
PORTS = {"operator": 9090, "worker": 9737}


@contextmanager
def prometheus(home, targets):
    """A server that scrapes `targets` and has the example's alerts, as a way to query it."""
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "slatemill", "static_configs": [{"targets": targets}]}],
    }
    (home / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = free_address()

    def query(text):
        with (
            suppress(OSError),
            urlopen(f"http://{address}/api/v1/query?{urlencode({'query': text})}") as reply,
        ):
            return json.load(reply)["data"]["result"]
        return []

    with started(["prometheus", f"--web.listen-address={address}", "--log.level=warn"], cwd=home):
        yield query


def names_in(text):
    return set(re.findall(r"\bslatemill_[a-z_]+", text))


def start_failing_schedule(cluster):
    """Gives the job of a schedule's last due time."""
    due = datetime.now(UTC) - timedelta(hours=2)
    job = batch(
        map=shell("exit 1"), maxAttempts=1, workers=1, storage={"bucket": cluster.bucket.name}
    )
    cluster.kubectl(
        "apply", "--filename=-", stdin=json.dumps(scheduled(job, f"0 {due.hour} * * *"))
    )
    set_last_time(cluster, due - timedelta(5))
    [made] = wait_for(
        lambda: get(cluster, "mrj", "-l", "slatemill.dev/schedule")["items"], "its job"
    )
    return ClusterJob(
        cluster.api, cluster.namespace, "MapReduceJob", made["metadata"]["name"], cluster.bucket
    )


def start_pipeline(cluster):
    """It runs out of rounds, has nothing to reuse, and has one dead letter."""
    cluster.files.write("rows/a", "{}\nnot json\n")
    job = manifest(
        "MapReduceJob",
        "rounds",
        inputs=[{"name": "rows", "paths": ["rows/"], "format": "jsonl"}],
        steps=[step("first", "rows"), step("again", "first")],
        outputs=[{"from": "again", "path": "rounds/", "format": "jsonl"}],
        repeat={
            "steps": ["again"],
            "feed": {"first": "again"},
            "max": 2,
            "until": "counters.n > 0",
        },
        reuse={"path": "cache/"},
        onError="deadLetter",
        workers=1,
    )
    return cluster.start(job)


def test_prometheus_scrapes_operator_and_workers_and_the_examples_work_on_it(cluster, tmp_path):
    cluster.files.write(
        "in/a.jsonl", "not json\n" + lines({"user": n, "ts": START + n} for n in range(50_000))
    )
    cluster.files.write("quiet/a.jsonl", lines([{"user": 0, "ts": START + 10}]))
    app = "def count(event, slate, ctx):\n    return 1\n"
    flow = stream(
        "checkins",
        app,
        sources=[
            folder(follow=True, key="user", maxRate=100, time="ts"),
            folder("quiet", follow=True, key="user", time="ts"),
        ],
        steps=[step("count", "in quiet", update={"python": "app:count"})],
        env=[{"name": "SLATEMILL_LOG_FORMAT", "value": "json"}],
        onError="deadLetter",
        eventTime={"maxDelay": "1ms", "idleTimeout": "1h"},
        autoscale={"min": 1, "max": 1},
        state={"path": "state/", "savepoints": ["first"]},
        workers=1,
    )
    flow = cluster.start(flow)
    failing, pipeline = start_failing_schedule(cluster), start_pipeline(cluster)
    flow.until(lambda: counter(flow) and flow.workers(), "events flowed")
    [pod] = flow.pods()
    worker, here = pod["metadata"]["name"], f'job_namespace="{cluster.namespace}"'
    assert {"name": "metrics", "containerPort": PORTS["worker"], "protocol": "TCP"} in pod["spec"][
        "containers"
    ][0]["ports"]
    assert "ready for work" in [
        json.loads(line)["message"] for line in flow.log(worker).splitlines()
    ]

    with (
        forwarded(leader(cluster.api), PORTS["operator"]) as operator,
        forwarded(worker, PORTS["worker"], cluster.namespace) as of_worker,
        prometheus(tmp_path, [operator, of_worker]) as query,
    ):

        def value(text):
            return float(wait_for(lambda: query(text), text)[0]["value"][1])

        failing.failed()
        pipeline.succeeded()
        for alert, labels in {
            "JobFailed": f'job_name="{failing.name}"',
            "ScheduleFailed": 'schedule="nightly"',
            "BatchDeadLetters": 'job_name="rounds"',
            "RoundsUsedUp": 'job_name="rounds"',
            "NothingReused": 'job_name="rounds"',
        }.items():
            assert value(
                f'ALERTS{{alertname="Slatemill{alert}",alertstate="firing",{labels},{here}}}'
            )
        assert value(f'ALERTS{{alertname="SlatemillWatermarkStuck",input="quiet",{here}}}')
        assert value(f'ALERTS{{alertname="SlatemillSavepointKept",job_name="checkins",{here}}}')
        assert len(query(f'ALERTS{{alertname="SlatemillNothingReused",{here}}}')) == 1
        assert value(f'slatemill_batch_tasks{{stage="map",job_name="{failing.name}",{here}}}') == 1
        assert value(f"slatemill_batch_round{{{here}}}") == 2
        assert value(f'slatemill_batch_step_tasks_done{{step="again",{here}}}') == 1
        assert value(f"slatemill_stream_savepoints{{{here}}}") == 1
        assert (
            value(f'slatemill_stream_input_watermark_seconds{{input="quiet",{here}}}')
            == START // 1000
        )
        written = pipeline.status()["store"]["bytesWritten"]
        assert value(f'slatemill_job_store_written_bytes{{job_name="rounds",{here}}} >= {written}')
        assert value(f"slatemill_stream_dead_letters_total{{{here}}}") == 1
        assert value(f"slatemill_stream_source_events_total{{{here}}} > 0") <= counter(flow)
        assert value('slatemill_worker_step_events_total{step="count"}') > 0
        lag = SCALER["triggers"][0]["metadata"]["query"].replace('job_namespace="default"', here)
        assert 0 < value(lag) < len(cluster.files.read("in/a.jsonl"))

        served = {series["metric"]["__name__"] for series in query('{__name__=~"slatemill_.+"}')}
        assert names_in(ALERTS.read_text()) <= served
        documented = names_in((REPO / "docs/monitoring.md").read_text().split("## Alerts")[0])
        assert served <= documented
        # This schedule has never succeeded, and this worker runs no batch attempt.
        absent = {name for name in documented - served if "_worker_attempt" not in name}
        assert absent <= {"slatemill_schedule_last_success_time_seconds"}

        cluster.kubectl("delete", "smrj/nightly")
        ended = f'slatemill_job_phase{{job_name="{failing.name}",{here}}}'
        ended += f" or slatemill_schedule_blocked{{{here}}}"
        wait_for(lambda: not query(ended), "their series' end")

    # What an autoscaler reads and writes.
    scale = cluster.api.get(f"{flow.path}/scale")
    assert scale["spec"]["replicas"] == scale["status"]["replicas"] == 1
    assert (
        cluster.api.pods(cluster.namespace, scale["status"]["selector"])[0]["metadata"]["name"]
        == worker
    )


def test_the_chart_adds_pod_monitors_and_a_dashboard_service_only_when_asked():
    def render(*values):
        text = command("helm", "template", "x", "charts/slatemill", *(f"--set={v}" for v in values))
        return {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(text) if it}

    def operator(chart):
        pod = chart["Deployment", "x-operator"]["spec"]["template"]
        [container] = pod["spec"]["containers"]
        env = {variable["name"]: variable.get("value") for variable in container["env"]}
        return pod["metadata"]["labels"], {port["name"] for port in container["ports"]}, env

    plain = render()
    full = render("metrics.podMonitor.enabled=true", "dashboard.expose=true", "logFormat=json")
    added = {("PodMonitor", "x-operator"), ("PodMonitor", "x-workers"), ("Service", "x-dashboard")}
    assert full.keys() - plain.keys() == added
    assert operator(plain)[2]["SLATEMILL_DASHBOARD_LISTEN"] == "127.0.0.1:8081"

    labels, ports, env = operator(full)
    monitor = full["PodMonitor", "x-operator"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert monitor["podMetricsEndpoints"][0]["port"] in ports
    assert full["Service", "x-dashboard"]["spec"]["ports"][0]["targetPort"] in ports
    assert (env["SLATEMILL_DASHBOARD_LISTEN"], env["SLATEMILL_LOG_FORMAT"]) == (
        "0.0.0.0:8081",
        "json",
    )
    with pytest.raises(RuntimeError, match="nothing to scrape"):
        render("metrics.podMonitor.enabled=true", "metrics.enabled=false")


def test_the_operator_logs_json_when_told_to(tmp_path):
    flags = ["--pod-name=p", "--replicas=a=b", "--url=u", "--worker-image=i"]
    env = {"SLATEMILL_LOG_FORMAT": "json", "KUBECONFIG": str(tmp_path / "absent")}
    done = subprocess.run([BIN / "slatemill-operator", *flags], env=env, capture_output=True)
    line = json.loads(done.stderr)
    assert (done.returncode, line["level"]) == (1, "ERROR")
    assert "kubeconfig" in line["message"]

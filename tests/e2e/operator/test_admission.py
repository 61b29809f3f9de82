"""What the API server and the operator refuse."""

import pytest

from e2e.batch.jobs import batch, held_wordcount, wordcount, write_texts
from sites.kubernetes import SYSTEM

EDITS = {
    "input": {"paths": ["other/"]},
    "map": {"args": {"lowercase": True}},
    "combine": {"builtin": "sum"},
    "reduce": None,
    "shuffle": {"partition": "range"},
    "output": {"overwrite": True},
    "files": {"app.py": "changed"},
    "filesFrom": [{"configMap": "code"}],
    "reducers": 5,
}

# Run in a worker pod: prints the operator's answer to a request for a job.
CALL = """
import sys, urllib.error, urllib.request
url, token = sys.argv[1:]
token = open("/slatemill/token/token").read() if token == "own" else token
request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
try:
    print(urllib.request.urlopen(request).status)
except urllib.error.HTTPError as error:
    print(error.code)
"""


def test_what_decides_the_result_cannot_be_edited(cluster):
    job = cluster.start(wordcount(suspend=True, files={"app.py": "first"}))
    for field, value in EDITS.items():
        with pytest.raises(RuntimeError, match=rf"\b{field}\b.*(immutable|cannot)"):
            job.patch(**{field: value})
    job.patch(workers=5, maxAttempts=2)
    assert job.resource()["spec"]["workers"] == 5


def test_the_api_server_refuses_a_malformed_job_by_name(cluster):
    for named, job in {
        "spec.map": batch(map={"builtin": "words", "python": "app:f"}),
        "spec.reducer": wordcount(reducer=3),
        "spec.taskTimeout": batch(taskTimeout="soon"),
        "groupFields": wordcount(shuffle={"groupFields": 2}),
    }.items():
        with pytest.raises(RuntimeError, match=named):
            cluster.start(job)


def test_only_a_jobs_own_pods_are_answered(cluster):
    write_texts(cluster, files=1)
    own = cluster.start(held_wordcount(cluster, workers=1))
    other = cluster.start(wordcount("other", suspend=True))
    [pod] = own.until(own.workers, "a worker ran")
    other.until(other.status, "the operator had taken it up")

    def answer(job, token):
        url = f"http://{SYSTEM}-operator.{SYSTEM}.svc:8080/v1/jobs/{job.uid}"
        return int(cluster.kubectl("exec", pod, "--", "python3", "-c", CALL, url, token))

    assert answer(own, "own") == 200
    assert answer(own, "") == 401
    assert answer(own, "not-a-token") == 401
    assert answer(other, "own") == 403

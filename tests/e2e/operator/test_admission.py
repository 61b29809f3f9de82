"""What the API server and the operator refuse."""

import pytest

from e2e.batch.jobs import batch, wordcount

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

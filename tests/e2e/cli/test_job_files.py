"""A job file means the same to `run` and `check` as to kubectl, however it was saved."""

import codecs
import json
import os
import subprocess

import pytest
import yaml

from sites.local import LocalSite

JOB = """\
# Counts words.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: job
spec:
  workers: 1
  input:
    paths: [données/]
  map:
    command: [sh, map.sh]
  output: {path: out/, overwrite: true}
  files:
    map.sh: |
      sed 's/^/né /'

      echo end
"""
WORDS = (
    "true|True|yes|NO|No|n|y|on|Off|nO|01234|089|0o17|0x1F|0b11|1_000|+1|-0|1.0|1.10|1e3|.5|1.|"
    "12:30|2024-01-02|1,000|1234567890123456789|\"NO\"|'01234'|!!str no|1.2.3|_1|0x|é"
)
EDITS = {
    "spec.reducer": ("  workers: 1", "  reducer: 2"),
    "spec.input.path": ("paths:", "path:"),
    "metadata.lables": ("  name: job", "  name: job\n  lables: {a: b}"),
    "metadata.name": ("name: job", "name: 01234"),
    "spec.env[0].value": ("  workers: 1", "  env: [{name: COUNTRY, value: NO}]"),
    "spec.map.command[1]": ("map.sh]", "01234]"),
    "spec.output.overwrite": ("overwrite: true", 'overwrite: "true"'),
}


def spec_as_run(local, data, name="job.yaml"):
    local.files.write("données/a.txt", "ligne\n")
    local.files.write(name, data)
    done = local.slatemill("run", name)
    assert done.returncode == 0, done.stderr
    assert local.files.lines("out") == ["né ligne".encode(), b"end"]
    return json.loads(local.files.read(".slatemill/job/job.json"))["spec"], done.stderr


def test_unquoted_words_are_read_as_kubectl_reads_them(local):
    args = "".join(f"      w{n}: {word}\n" for n, word in enumerate(WORDS.split("|")))
    merged = "      <<: {lowercase: true, w0: overridden}\n      NO: key\n"
    spec, said = spec_as_run(local, JOB.replace("  map:\n", f"  map:\n    args:\n{merged}{args}"))

    words = ["kubectl", "patch", "--local", "--type=merge", "-p={}", "-o=json", "-f=job.yaml"]
    env = local.env | {"KUBECONFIG": os.devnull}
    theirs = json.loads(subprocess.check_output(words, cwd=local.root, env=env))["spec"]
    assert json.dumps(spec["map"]["args"], sort_keys=True) == json.dumps(
        theirs["map"]["args"], sort_keys=True
    )
    assert "NO is read as false" in said
    assert "01234 is read as 668" in said
    assert "true is read as" not in said


def test_a_misspelt_field_is_refused_by_both(cluster, tmp_path):
    local = LocalSite(tmp_path)
    cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=JOB)
    for field, edit in EDITS.items():
        local.files.write("job.yaml", JOB.replace(*edit))
        done = local.slatemill("check", "job.yaml")
        assert (done.returncode, f"{field}: " in done.stderr) == (2, True), done.stderr
        with pytest.raises(RuntimeError):
            cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=JOB.replace(*edit))


def test_a_job_file_however_it_was_saved_is_the_same_job(local):
    windows, job = JOB.replace("\n", "\r\n"), yaml.safe_load(JOB)
    saved_as = {
        "crlf.yaml": windows,
        "cr.yaml": JOB.replace("\n", "\r"),
        "utf-8-mark.yaml": "\ufeff" + windows,
        "utf-16-le.yaml": codecs.BOM_UTF16_LE + windows.encode("utf-16-le"),
        "utf-16-be.yaml": codecs.BOM_UTF16_BE + JOB.encode("utf-16-be"),
        "blank-lines.yaml": "\n\n" + JOB.replace("spec:\n", "spec:  \n\n   \n") + "\n\n",
        "empty-documents.yaml": f"---\n# nothing\n---\n{JOB}---\n",
        "tabs.json": "\ufeff" + json.dumps(job, indent="\t"),
        "list.yaml": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [job]}),
        "Mon tâche (copy) #2.YML.txt": JOB,
    }
    clean, _ = spec_as_run(local, JOB)
    for name, data in saved_as.items():
        assert spec_as_run(local, data, name)[0] == clean, name


def test_a_job_file_that_cannot_be_read_is_refused_with_the_cause(local):
    cases = {
        "save it as UTF-8": JOB.encode("cp1252"),
        "line 9": JOB.replace("    paths", "\tpaths"),
        "workers is given twice": JOB.replace("  workers: 1\n", "  workers: 1\n  workers: 2\n"),
        "line 7 has a no-break space": JOB.replace("workers: 1", "workers:\u00a01"),
        "metadata.name: is required": JOB.replace("name: job", "name:"),
        "holds no MapReduceJob": "# nothing\n",
    }
    for cause, data in cases.items():
        local.files.write("job.yaml", data)
        done = local.slatemill("check", "job.yaml")
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
        assert "job.yaml" in done.stderr

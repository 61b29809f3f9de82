"""Jobs and inputs that several tests share, and their answers from plain sequential code."""

import random
from collections import Counter
from itertools import groupby

from sites import REPO, example, manifest

DATA = REPO / "examples/data"
BOOKS = {str(book.relative_to(REPO)): book.read_text() for book in sorted(DATA.glob("books/*"))}
SCRIPTS = example("wordcount-scripts.yaml")["spec"]["files"]
# As `resources`: a worker that runs one task at a time.
ONE_SLOT = {"limits": {"cpu": "1"}, "requests": {"cpu": "10m"}}


def batch(name="job", **spec):
    """A job that copies the lines of in/ to out/, unless told otherwise."""
    copy = {"input": {"paths": ["in/"]}, "map": {"builtin": "identity"}, "output": {"path": "out/"}}
    return manifest("MapReduceJob", name, **(copy | spec))


def wordcount(name="job", **spec):
    return batch(name, **({"map": {"builtin": "words"}, "reduce": {"builtin": "sum"}} | spec))


def shell(script):
    return {"command": ["sh", "-c", script]}


def probed_wordcount(site, before_map="", before_reduce="", after_map="", **spec):
    """Word count by scripts. Each attempt leaves the mark `ran.TASK.ATTEMPT`, then runs the given
    Python, which can use `probe`, `task` and `attempt`."""

    def script(stage, before, after=""):
        return "\n".join([
            "import os, probe",
            f"task = '{stage}-' + os.environ['mapreduce_task_partition']",
            "attempt = os.environ['mapreduce_task_attempt_id']",
            "probe.mark(f'ran.{task}.{attempt}')",
            before,
            SCRIPTS[f"{stage}.py"],
            after,
        ])  # fmt: skip

    functions = {
        "files": {
            "map.py": script("map", before_map, after_map),
            "reduce.py": script("reduce", before_reduce),
        },
        "map": {"command": ["python3", "map.py"]},
        "reduce": {"command": ["python3", "reduce.py"]},
    }
    return site.with_probe(batch(**({"reducers": 2, "backupTasks": False} | functions | spec)))


def held_wordcount(site, **spec):
    """Word count whose maps wait for the mark `go`."""
    return probed_wordcount(site, before_map="probe.wait_for('go')", **spec)


def tasks_run(site, stage=""):
    """How many attempts at each task of a `probed_wordcount` have begun."""
    return Counter(mark.split(".")[1] for mark in site.marks(f"ran.{stage}"))


def write_texts(site, files=4, lines=200):
    """Writes files of made-up prose under in/, and returns them by path."""
    rng = random.Random(lines)
    letters = "abcdefghijklmnopqrstuvwxyzABCéßжλ"
    vocabulary = ["".join(rng.choices(letters, k=rng.randint(1, 20))) for _ in range(lines * 2)]
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]
    texts = {}
    for n in range(files):
        words = rng.choices(vocabulary, weights, k=lines * 10)
        gaps = rng.choices([" ", ", ", "'", " 42 ", "\n"], [14, 2, 1, 1, 2], k=len(words))
        path = f"in/text-{n}.txt"
        texts[path] = "".join(map(str.__add__, words, gaps))
        site.files.write(path, texts[path])
    return texts


def words_of(text):
    return ["".join(run) for is_letter, run in groupby(text, str.isalpha) if is_letter]


def word_counts(texts):
    counts = Counter(word for text in texts.values() for word in words_of(text))
    return sorted(f"{word}\t{count}".encode() for word, count in counts.items())


def assert_counted(site, texts, folder="out"):
    assert sorted(site.files.lines(folder)) == word_counts(texts)


def failure(site, job):
    """The message of a job that must fail, and leave no output."""
    message = site.start(job).failed()
    assert site.files.names("out") == []
    return message

"""Word count in each of the four function forms, over books or, without them, made-up text."""

import os
from hashlib import sha256
from pathlib import Path

import pytest

from e2e.batch.jobs import SCRIPTS, batch, word_counts, write_texts
from sites import example

# Of the eight Project Gutenberg books in MIT 6.824's MapReduce lab, counted by tr, sort and uniq.
CORPUS_DIGEST = "946d50eb7b7ce21b66cc3d5ebf2c5b376176b1662089f669cd3262581ff13501"

APP = r"""
import re

def split(line, ctx):
    for word in re.findall(r"[^\W\d_]+", line):
        ctx.emit(word, 1)

def total(word, counts, ctx):
    ctx.emit(word, sum(map(int, counts)))
"""


def functions(form, split, total, **rest):
    return {"map": {form: split}, "combine": {form: total}, "reduce": {form: total}, **rest}


def function_form(form):
    if form == "rust":
        spec = example("rust-job/job.yaml")["spec"]
        return {field: spec.get(field) for field in ("image", "map", "combine", "reduce")}
    return {
        "builtin": functions(form, "words", "sum"),
        "command": functions(form, ["python3", "map.py"], ["python3", "reduce.py"], files=SCRIPTS),
        "python": functions(form, "app:split", "app:total", files={"app.py": APP}),
    }[form]


def digest(lines):
    return sha256(b"".join(line + b"\n" for line in sorted(lines))).hexdigest()


@pytest.mark.parametrize("form", ["builtin", "command", "python", "rust"])
def test_every_function_form_gives_the_same_count(site, form):
    if corpus := os.environ.get("SLATEMILL_CORPUS"):
        site.files.copy_in(Path(corpus), "in", "*.txt")
        expected = CORPUS_DIGEST
    else:
        expected = digest(word_counts(write_texts(site, files=8, lines=4000)))
    site.run(
        batch(input={"paths": ["in/"], "splitSize": "400Ki"}, reducers=3, **function_form(form))
    )
    assert digest(site.files.lines("out")) == expected

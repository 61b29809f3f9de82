#!/usr/bin/env python3
"""Checks that the simulation catches each fault in planted.toml: plant.py [WORD...]

With words, only the faults whose names hold one are tried. All are written into a copy of the
source, each behind a switch, so that one build serves them all and the product holds none.
"""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPO = HERE.parents[1]
TARGET = REPO / os.environ.get("CARGO_TARGET_DIR", "target")
COPY = TARGET / "planted"
SEEDS = "0..1000"
# Under another version and name, the copy shares the dependencies' build and replaces nothing.
RENAMES = [
    ("Cargo.toml", 'version = "0.1.0"', 'version = "0.0.0-planted"'),
    ("tests/simulation/Cargo.toml", 'name = "simulate"', 'name = "simulate-planted"'),
]

Fault = dict[str, str]


def copy_with(faults: list[Fault]) -> None:
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=REPO, text=True)
    names = [name for name in listed.split("\0") if (REPO / name).is_file()]
    files = {name: (REPO / name).read_bytes() for name in names}
    edits = list(RENAMES)
    for fault in faults:
        switch = f'std::env::var("PLANTED").is_ok_and(|name| name == {json.dumps(fault["name"])})'
        planted = fault["becomes"].replace("PLANTED", switch).replace("SAME", fault["code"])
        edits.append((fault["file"], fault["code"], planted))
    for name, old, new in edits:
        if files[name].count(old.encode()) != 1:
            sys.exit(f"{name} no longer has `{old}` exactly once; mend planted.toml")
        files[name] = files[name].replace(old.encode(), new.encode())
    for name, data in files.items():
        file = COPY / name
        if not file.exists() or file.read_bytes() != data:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)


def first_failure(seeds: str, *options: str, planted: str = "") -> str | None:
    command = ["cargo", "run", "--quiet", "-p", "slatemill-simulation", "--", seeds, *options]
    env = os.environ | {"CARGO_TARGET_DIR": str(TARGET), "PLANTED": planted}
    run = subprocess.run(command, cwd=COPY, env=env, stdout=subprocess.PIPE, text=True)
    if "seeds passed" not in run.stdout:
        sys.exit("the simulation did not run")
    return run.stdout.splitlines()[0][:240] if run.returncode else None


def main(words: list[str]) -> bool:
    faults = tomllib.loads((HERE / "planted.toml").read_text())["fault"]
    copy_with(faults)
    all_caught = True
    for fault in faults:
        if not words or any(word in fault["name"] for word in words):
            options = [f"--scenario={fault['scenario']}", "--most-failures=1", "--jobs=1"]
            failure = first_failure(SEEDS, *options, planted=fault["name"])
            if failure and first_failure(failure.split()[1], *options):
                sys.exit(f"also with no fault switched on, {failure}")
            print(f"{fault['name']}\n    {failure or 'NOT CAUGHT'}", flush=True)
            all_caught &= bool(failure)
    return all_caught


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))

"""Each way of getting Slatemill counts words outside the checkout."""

import os
import shutil
import subprocess
import tarfile

import pytest

from e2e.batch.jobs import BOOKS, DATA, word_counts
from sites import BIN, REPO
from sites.files import Folder


def run(*words, cwd, env=None):
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def cargo(*words, cwd):
    """Cargo as a user has it, with none of the test rig's flags."""
    rig = ("CARGO_BUILD_", "CARGO_TARGET_", "CARGO_RESOLVER_", "CARGO_UNSTABLE_", "OPENSSL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(rig)}
    target = os.environ.get("SLATEMILL_PACKAGES_TARGET", REPO / "target/packages")
    env |= {"CARGO_TARGET_DIR": str(target), "CARGO_PROFILE_DEV_DEBUG": "false"}
    run("cargo", *words, cwd=cwd, env=env)
    return env["CARGO_TARGET_DIR"]


def test_the_release_archive_counts_words_with_what_it_holds(local, tmp_path):
    dist = tmp_path / "dist"
    run(
        REPO / "packaging/archive",
        dist,
        cwd=tmp_path,
        env={**os.environ, "SLATEMILL_BIN": str(BIN)},
    )
    run("sha256sum", "--check", "SHA256SUMS", cwd=dist)
    [archive], [chart] = dist.glob("*.tar.gz"), dist.glob("*.tgz")
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path / "unpacked", filter="data")
    [home] = (tmp_path / "unpacked").iterdir()

    env = {**local.env, "PATH": f"{home}:{local.env['PATH']}"}
    run("kubectl", "slatemill", "run", "examples/wordcount.yaml", cwd=home, env=env)
    assert sorted(Folder(home).lines("out/wordcount")) == word_counts(BOOKS)
    assert "Apache License" in (home / "LICENSE").read_text()
    assert run("helm", "template", chart, cwd=tmp_path).count("kind: CustomResourceDefinition") == 3


@pytest.mark.exclusive
def test_the_wheel_is_all_that_a_new_environment_needs(local, tmp_path):
    """maturin moves the command about in the folder where other tests run it."""
    rig = {**os.environ, "SLATEMILL_PROFILE": "dev"}
    run(REPO / "packaging/wheel", tmp_path / "dist", cwd=tmp_path, env=rig)
    [wheel], home = (tmp_path / "dist").glob("*.whl"), tmp_path / "venv"
    run("uv", "venv", home, cwd=tmp_path)
    run("uv", "pip", "install", "--no-index", "--python", home, wheel, cwd=tmp_path)
    env = {name: value for name, value in local.env.items() if name != "PYTHONPATH"}
    run(home / "bin/slatemill", "init", "stream", ".", cwd=local.root, env=env)
    script = "import slatemill; print(slatemill.run('job.yaml', code='.').counters['sourceEvents'])"
    assert run(home / "bin/python", "-c", script, cwd=local.root, env=env) == "5\n"


@pytest.mark.from_source
def test_cargo_install_from_git_counts_words(local, tmp_path):
    cargo(
        "install",
        "--git",
        REPO.as_uri(),
        "--locked",
        "--debug",
        "--root",
        tmp_path,
        "slatemill",
        cwd=tmp_path,
    )
    local.files.copy_in(DATA, "examples/data")
    shutil.copy(REPO / "examples/wordcount.yaml", local.root)
    run(tmp_path / "bin/slatemill", "run", "wordcount.yaml", cwd=local.root, env=local.env)
    assert sorted(local.files.lines("out/wordcount")) == word_counts(BOOKS)


@pytest.mark.from_source
def test_a_project_outside_the_workspace_builds_its_own_worker(local, tmp_path):
    project = tmp_path / "my-worker"
    cargo("new", "--vcs", "none", project, cwd=tmp_path)
    cargo("add", "--git", REPO.as_uri(), "slatemill-sdk", "slatemill-worker", cwd=project)
    cargo("add", "serde", "serde_json", "--features", "serde/derive", cwd=project)
    shutil.copytree(REPO / "examples/rust-job/src", project / "src", dirs_exist_ok=True)
    target = cargo("build", cwd=project)

    local.files.copy_in(DATA, "examples/data")
    done = local.slatemill(
        "run", REPO / "examples/rust-job/job.yaml", "--worker-bin", f"{target}/debug/my-worker"
    )
    assert done.returncode == 0, done.stderr
    assert sorted(local.files.lines("out/rust-job")) == word_counts(BOOKS)

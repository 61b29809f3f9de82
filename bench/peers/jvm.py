"""What Spark and Flink share."""

import sys
from importlib.util import find_spec
from pathlib import Path

from bench.peers import HERE, SCRATCH, run

OPTIONS = ["-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true", f"-Djava.io.tmpdir={SCRATCH}"]


def package_folder(package: str) -> Path:
    """Without importing it, which would cost start-up time."""
    spec = find_spec(package)
    if not spec or not spec.origin:
        sys.exit(f"{package} is not installed")
    return Path(spec.origin).parent


def jar(name: str) -> Path:
    return Path(sys.prefix, f"{name}.jar")


def compile_jar(name: str, libraries: Path) -> None:
    classes = Path(sys.prefix, name)
    run("javac", "-proc:none", "-cp", libraries / "*", "-d", classes, HERE / f"{name}.java")
    run("jar", "cf", jar(name), "-C", classes, ".")

"""What the batch and stream hosts share: the pipes to the worker, and loading the user's function.

These modules need only the standard library of Python 3.8. The worker runs one as
`python3 HOST ROLE MODULE:FUNCTION ARGS NOTES`; src/python.rs is the other side.
"""

from __future__ import annotations

import importlib
import json
import mmap
import operator
import os
import struct
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

SETTINGS, LINES, RECORD = b"S", b"L", b"R"
HEADER = struct.Struct("<cQ")
# The code flags of a generator, a coroutine and an asynchronous generator.
NOT_RUN_WHEN_CALLED = 0x20 | 0x80 | 0x200
LONGEST_ERROR = 1200
WORKING_FOLDER = os.getcwd()


class Host:
    """This process's ties to the worker."""

    def __init__(self) -> None:
        self.role, self.target, args, self.notes = sys.argv[1:]
        self.args: dict[str, Any] = json.loads(args)
        del sys.argv[1:]

        # The pipes move out of the way, so that neither `print` nor a subprocess can disturb them.
        self.input = os.fdopen(os.dup(0), "rb")
        self.output = os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr = os.fdopen(
            2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
        )

        with open(self.notes, "r+b") as notes:
            self.progress = memoryview(mmap.mmap(notes.fileno(), 0)).cast("Q")

    def frames(self) -> Iterator[tuple[bytes, str]]:
        """Each frame's kind and text. Bytes that are not UTF-8 are carried as surrogates."""
        while header := self.input.read(HEADER.size):
            kind, length = HEADER.unpack(header)
            yield kind, self.input.read(length).decode("utf-8", "surrogateescape")

    def load(self) -> Callable[..., Any]:
        """Imports the user's function, or exits with the reason why not."""
        module_name, _, name = self.target.partition(":")
        sys.path.insert(0, WORKING_FOLDER)
        try:
            # Unlike `importlib.import_module`, this keeps the import machinery out of tracebacks.
            __import__(module_name)
        except ModuleNotFoundError as error:
            if module_name.endswith(".py"):
                sys.exit(f"write the module without .py, as in {module_name[:-3]}:{name}")
            sys.exit(f"{describe(error)}; add it to `files`, or set an `image` that has it")
        except BaseException as error:
            sys.exit(describe(error))

        module = importlib.import_module(module_name)
        try:
            function: Callable[..., Any] = operator.attrgetter(name)(module)
        except AttributeError:
            names = [
                key for key, value in vars(module).items() if callable(value) and key[0] != "_"
            ]
            # The file's name shows it when a module of the standard library has come first.
            file = shorten_paths(getattr(module, "__file__", None) or repr(module))
            sys.exit(f"{file} has no function {name!r}; it has: {', '.join(names) or 'none'}")
        if not callable(function):
            sys.exit(f"{self.target} is not a function, but of type {type(function).__name__}")
        if hasattr(function, "__code__") and function.__code__.co_flags & NOT_RUN_WHEN_CALLED:
            sys.exit(
                f"{self.target} uses `yield` or `async`; write a plain function that calls ctx.emit"
            )
        return function


def shorten_paths(text: str) -> str:
    return text.replace(WORKING_FOLDER + os.sep, "")


def describe(error: BaseException) -> str:
    """The end of the traceback, with only the user's frames."""
    report = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(__file__)
    report.stack[:] = [frame for frame in report.stack if os.path.dirname(frame.filename) != ours]
    text = shorten_paths("".join(report.format())).rstrip()
    if len(text) > LONGEST_ERROR:
        text = "..." + text[-LONGEST_ERROR:]
    return text.encode("utf-8", "backslashreplace").decode()


def integer(value: Any, what: str) -> int:
    """A number as the worker can take it. Times are often worked out with floats."""
    if not isinstance(value, (int, float)) or not -(2**63) <= value < 2**63:
        raise TypeError(f"{what} must be a number that fits in 64 bits, not {value!r}")
    return int(value)


def json_writer() -> Callable[[Any], str]:
    """A compact, strict `json.dumps`, less the set-up that costs more than a small value does."""
    plain = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    internals: Any = json.encoder
    if internals.c_make_encoder is None:
        return plain.encode
    encode = internals.c_make_encoder(
        None, plain.default, internals.encode_basestring, None, ":", ",", False, False, False
    )
    join = "".join
    return lambda value: str(value) if type(value) is int else join(encode(value, 0))


to_json = json_writer()

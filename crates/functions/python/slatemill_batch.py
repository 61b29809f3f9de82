"""A process that serves a worker's batch tasks, one after another. Frames come in and go out."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from itertools import chain, groupby, islice, repeat
from operator import itemgetter, length_hint
from typing import Any, NoReturn

import slatemill_packages as packages
from slatemill_batch_calls import Calls, in_batches, in_lists
from slatemill_batch_context import CallingContext, Context
from slatemill_context import on_thread_error
from slatemill_host import (
    ARROW,
    END,
    GROUPS,
    JSON,
    LINES,
    REJECTED,
    SETTINGS,
    Host,
    JobError,
    append_note,
    build,
    describe,
    fault_of_job,
    load,
    missing_module,
    summarize,
)

PROGRESS_SECONDS = 0.2
LIBRARY_FOLDERS = (
    os.path.dirname(os.__file__),
    # Code that has no file: frozen modules, and what extensions run.
    "<",
    os.path.join(packages.cache(), "packages"),
)
# Tells the worker that it has read all of a task's stderr.
END_OF_STDERR = "reporter:end"


class Process:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.frames = host.frames()
        # Each function that has been loaded, with its `ctx`, by its name and `args`.
        self.functions: dict[str, tuple[Callable[..., Any], Context]] = {}
        self.ctx = Context({}, host.notes, host.send)
        self.records: Iterator[Any] = iter(())
        self.groups: Iterator[int] = iter(())
        self.received = 0
        # The top-level modules that hold those functions.
        self.own_modules: set[str] = set()
        # Whether it waits for work of Slatemill's own, which counts as progress.
        self.is_busy = False
        self.has_exit_handlers = self.is_leaving = self.is_loading = False

    def serve(self) -> None:
        # Python first waits for threads and child processes, and runs the function's own handlers.
        atexit.register(lambda: self.end_task(stays=False) if self.is_leaving else None)
        self.watch_exit_handlers()
        on_thread_error(abort)
        threading.Thread(target=self.show_progress, daemon=True).start()
        # Every core has a task, and OpenBLAS's idle threads would spin on them for long.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
        if self.host.arguments == ["sql"] and all(map(find_spec, packages.OWN)):
            import_module("slatemill_sql")
        for _, text in self.frames:
            task = json.loads(text)
            os.environ.update(task["env"])
            try:
                self.run(task)
                # What such a function has yet to emit belongs to this task.
                if self.has_exit_handlers or any(map(is_at_work, threading.enumerate())):
                    self.is_leaving = True
                    return
                self.end_task(stays=True)
            except Exception as error:
                self.exit_at(error, "", None)

    def watch_exit_handlers(self) -> None:
        """A library's handlers only clean up. The job's own may emit."""
        register = atexit.register

        def watched(function: Any, /, *arguments: Any, **named: Any) -> Any:
            caller = sys._getframe(1)
            file, module = caller.f_code.co_filename, caller.f_globals.get("__name__", "")
            is_library = "-packages/" in file or file.startswith(LIBRARY_FOLDERS)
            self.has_exit_handlers |= not is_library or module.partition(".")[0] in self.own_modules
            return register(function, *arguments, **named)

        vars(atexit)["register"] = watched

    def show_progress(self) -> None:
        """Watches from another thread, so that a record costs nothing for it."""
        before = None
        while True:
            ctx = self.ctx
            has_counted, ctx._has_effects = ctx._has_effects, False
            taken = self.received, length_hint(self.groups), length_hint(self.records)
            now = taken, len(ctx._lines), ctx._flushes
            if has_counted or self.is_busy or now != before:
                self.host.progress[0] += 1
            before = now
            time.sleep(PROGRESS_SECONDS)

    def run(self, task: dict[str, Any]) -> None:
        role, function = task["role"], task["function"]
        if role in ("map", "reduce") and "python" in function:
            self.call_python(task)
            return
        self.ctx, self.is_busy = Context({}, self.host.notes, self.host.send), True
        self.ctx._begin(task)
        frames = self.input()
        if "sql" in function:
            import slatemill_sql

            slatemill_sql.run(task, frames, self.ctx)
        elif role == "check" and task["imports"]:
            load_with_own_packages(function["python"])
        elif role == "check":
            module = function["python"].partition(":")[0].partition(".")[0]
            if module not in sys.modules and find_spec(module) is None:
                raise missing_module(function["python"], f"No module named {module!r}")
        else:
            asks = {
                "resolve": packages.resolve,
                "locate": packages.folder_of,
                "install": packages.install,
            }
            for line in asks[role](task["packages"]).splitlines():
                self.ctx.write(line)
        deque(frames, 0)
        self.is_busy = False

    def call_python(self, task: dict[str, Any]) -> None:
        spec = task["function"]
        target, args, concurrency = spec["python"], spec.get("args", {}), spec.get("concurrency", 1)
        name, rejects = json.dumps([target, args, concurrency > 1]), task["rejects"]
        # A class may have kept a table that this round has replaced.
        opened = self.functions[name][1]._opened if name in self.functions else {}
        if any(task["tables"].get(table) != found for table, found in opened.items()):
            del self.functions[name]
        if task["hasRows"]:
            packages.require("pyarrow")
        function, self.ctx = self.functions.get(name) or (
            None,
            Context(args, self.host.notes, self.host.send),
        )
        self.ctx.file = ""
        self.ctx._begin(task, holds=rejects)
        self.ctx.source = task["source"]
        if function is None:
            self.own_modules.add(target.partition(":")[0].partition(".")[0])
            self.is_loading = True
            function = load_with_own_packages(target)
            self.is_loading = False
            function = build(function, CallingContext(self.ctx) if concurrency > 1 else self.ctx)
            self.functions[name] = function, self.ctx

        def reject(error: BaseException, record: int) -> None:
            failure = {"record": record, "summary": summarize(error), "message": describe(error)}
            self.host.send(REJECTED, json.dumps({**failure, "isUndone": is_plain}).encode())

        # What a class has gathered for `finish` cannot be taken back.
        is_plain = not hasattr(function, "finish")
        calls = Calls(function, target, self.ctx, self.exit_at, reject if rejects else None)
        if task["role"] == "map":
            size = spec.get("batch")
            inputs = self.batches(size) if size else chain.from_iterable(self.blocks(self.input()))
            calls.map_all(inputs, bool(size), concurrency)
        elif task["by"] is not None:
            calls.reduce_rows(self.grouped_rows(task["by"], len(task["sources"])), task["sources"])
        elif task["groupFields"] == 1:
            calls.reduce(self.grouped_values())
        else:
            # A key of several fields is a tuple, which is how `emit` takes it back.
            calls.reduce((tuple(key.split("\t")), values) for key, values in self.grouped_values())
        calls.finish()

    def input(self) -> Iterator[tuple[bytes, Any]]:
        """The task's frames."""
        for kind, content in self.frames:
            self.received += 1
            if kind == END:
                return
            yield kind, json.loads(content) if kind in (SETTINGS, GROUPS) else content
        # The worker has gone.
        os._exit(1)

    def blocks(self, frames: Iterator[tuple[bytes, Any]]) -> Iterator[Iterator[Any]]:
        """Each frame's records."""
        for kind, content in frames:
            if kind == SETTINGS:
                self.ctx.file = content["file"]
                continue
            records = content.split("\n")[:-1] if kind in (LINES, JSON) else [content]
            if kind == ARROW:
                from slatemill_rows import decode, to_dicts

                records = to_dicts(decode(content))
            self.records = iter(json.loads(f"[{','.join(records)}]") if kind == JSON else records)
            yield self.records

    def batches(self, size: int) -> Iterator[Any]:
        """A batch holds lines or rows of one file. Whole files share one."""
        file = self.ctx.file
        files = groupby(
            self.input(),
            lambda frame: frame[0] if frame[0] in (SETTINGS, ARROW, LINES, JSON) else None,
        )
        whole: list[Any] = []
        for kind, frames in files:
            if kind == SETTINGS:
                file = list(frames)[-1][1]["file"]
                continue
            self.ctx.file = file
            if kind == ARROW:
                from slatemill_rows import decode

                yield from in_batches((decode(content) for _, content in frames), size)
            elif kind:
                yield from in_lists(chain.from_iterable(self.blocks(frames)), size)
            else:
                whole += [content for _, content in frames]
                while len(whole) >= size:
                    yield whole[:size]
                    del whole[:size]
        if whole:
            yield whole

    def grouped_values(self) -> Iterator[tuple[str, Iterator[str]]]:
        """A frame's first group is the rest of the last group of the frame before."""
        frames = (iter(content.split("\n")) for _, content in self.input())
        lines: Iterator[str] = iter(())
        counts: list[int] = []

        def take(count: int) -> Iterator[str]:
            if count > 0:
                self.records = repeat(next(lines), count)
            else:
                self.records = iter(list(islice(lines, -count)))
            return self.records

        def to_end_of_group() -> Iterator[Iterator[str]]:
            nonlocal lines, counts
            for lines in frames:
                first, *counts = json.loads(next(lines))
                yield take(first)
                if counts:
                    return

        deque(to_end_of_group(), 0)
        while counts:
            *whole, last = counts
            counts, self.groups = [], iter(whole)
            for count in self.groups:
                yield next(lines), take(count)
            yield next(lines), chain(take(last), chain.from_iterable(rest := to_end_of_group()))
            deque(rest, 0)

    def grouped_rows(self, by: list[str], sources: int) -> Iterator[tuple[Any, int, int, Any]]:
        """A frame of groups follows a batch for each source."""
        from slatemill_rows import decode, to_dicts

        key_of = itemgetter(*by) if by else lambda _: ()
        sides: list[Iterator[Any]] = []
        group: tuple[int, Any] = 0, None
        received = 0
        for kind, content in self.input():
            if kind == ARROW:
                received += len(content)
                sides.append(iter(to_dicts(decode(content))))
            elif kind == GROUPS:
                self.records = iter(content)
                for source, count, is_first in self.records:
                    for _, row in zip(range(count), sides[source]):
                        if is_first:
                            group, is_first = (group[0] + 1, key_of(row)), False
                        yield group, source, received, row
                del sides[:sources]

    def exit_at(self, error: BaseException, place: str, record: int | None) -> NoReturn:
        error = fault_of_job(error)
        is_of_job = isinstance(error, JobError)
        text = str(error) if is_of_job else describe(error)
        # Until a function has seen a record, status may give the cause as it is.
        summary = text.rpartition("\n")[2] if is_of_job or self.is_loading else summarize(error)
        failure = {"summary": summary, "record": record, "isOfJob": is_of_job}
        append_note(self.host.notes, {"failure": failure})
        sys.exit(f"{text} (at {place})" if place else text)

    def end_task(self, stays: bool) -> None:
        self.ctx._end()
        print(END_OF_STDERR, file=sys.stderr, flush=True)
        self.host.send(END, json.dumps({"counters": self.ctx._counted, "stays": stays}).encode())
        self.host.output.flush()


def load_with_own_packages(target: str) -> Callable[..., Any]:
    """A function may import pyarrow and DuckDB anywhere, as it can in the default image."""
    while True:
        try:
            return load(target)
        except JobError as error:
            name = getattr(error.__cause__, "name", None)
            if name not in packages.OWN or name in sys.modules:
                raise
            packages.require(name)


def is_at_work(thread: threading.Thread) -> bool:
    """Whether Python would wait for it, and it is not a pool's thread with nothing to do."""
    if thread.daemon or thread is threading.main_thread():
        return False
    frame = sys._current_frames().get(thread.ident or 0)
    queue = (
        frame.f_locals.get("work_queue") if frame and frame.f_code.co_name == "_worker" else None
    )
    return queue is None or not queue.empty() or frame is None or "work_item" in frame.f_locals


def abort(_: BaseException) -> None:
    """The error has been printed."""
    os._exit(1)


if __name__ == "__main__":
    Process(Host()).serve()

"""Runs a `sql` function on DuckDB, over the rows of one split or one partition."""

from __future__ import annotations

import ctypes
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from slatemill_batch_context import Context
from slatemill_host import ARROW, JSON, LINES, WORKING_FOLDER, JobError
from slatemill_packages import require
from slatemill_rows import FRAME_BYTES, batches_of, decode, empty, pa, read_table
from slatemill_sql_combiners import recombine
from slatemill_sql_rules import check
from slatemill_sql_tree import Catalog, columns_asked_of, quoted, reads_one_relation_once
from slatemill_values import LARGEST, SMALLEST

duckdb = require("duckdb")

BATCH_ROWS = 1 << 16
LEAST_MEMORY = 48 << 20
# An answer does not depend on how the rows are divided, so a map takes a part of them at a time.
MAP_INPUT_SHARE = 2
REDUCE_INPUT_SHARE = 4
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
HUGEINT = re.compile(r"\bU?HUGEINT\b")
EXACT_TYPE = re.compile(
    r"BOOLEAN|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL\([\d,]+\)|VARCHAR|BLOB|UUID|DATE|TIME"
    r"|TIMESTAMP[\w ]*"
)
TOO_LARGE = "a sum or another result is too large for a bigint; cast it to decimal(38,0)"
# These come of the query's text and its columns' types, and quote no value.
ERRORS_OF_QUERY = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)
# What has passed `require_no_rows`, which takes as long as a small task: a query and its relations.
GIVE_NO_ROWS: set[tuple[Any, ...]] = set()


@lru_cache(maxsize=None)
def database(memory: int) -> Any:
    """It can reach no file, extension or variable, and spills past `memory`."""
    config = {
        "threads": 1,
        "memory_limit": f"{max(memory, LEAST_MEMORY)}B",
        "temp_directory": os.path.join(WORKING_FOLDER, f".spills-{memory}"),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    keep_freed_memory(memory // MAP_INPUT_SHARE)
    connection = duckdb.connect(config=config)
    connection.execute("set global TimeZone = 'UTC'")
    connection.execute("set enable_external_access = false; set lock_configuration = true")
    return connection


def keep_freed_memory(most_bytes: int) -> None:
    """glibc would give each part's pages back to the kernel, and fault them in for the next."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 2 * FRAME_BYTES)
        mallopt(M_TRIM_THRESHOLD, min(most_bytes, 1 << 30) + 4 * FRAME_BYTES)


def run(task: dict[str, Any], frames: Iterator[tuple[bytes, Any]], ctx: Context) -> None:
    query, combiner, sources = task["function"]["sql"], task["combine"], task["sources"]
    with closing(database(task["memory"]).cursor()) as connection:
        if task["role"] == "check":
            check(
                Catalog(connection),
                query,
                task["part"],
                sources,
                task["tableNames"],
                task["by"],
                combiner,
            )
            return
        query = without_end(query)
        tables = {name: read_table(table["path"]) for name, table in task["tables"].items()}
        # First comes an empty batch for each source, with its columns.
        empties = [decode(next(frames)[1]) for _ in sources]
        tables.update(zip(sources, (pa.Table.from_batches([it]) for it in empties)))
        register_all(connection, tables, query)
        if task["role"] == "exact":
            if is_exact(connection, combined(query, sources[0], combiner)):
                ctx.write("exact")
            return
        is_divided = task["role"] == "map" or task["by"]
        schemas = (it.schema.serialize().to_pybytes() for it in empties)
        case = query, repr(task["tables"]), *zip(sources, schemas)
        if is_divided and all(map(is_known, empties)) and case not in GIVE_NO_ROWS:
            require_no_rows(connection, query)
            GIVE_NO_ROWS.add(case)
        if task["role"] == "map":
            source = task["source"]
            if tables[source].num_columns:
                memory = task["memory"]
                most_bytes = None if reads_once(query, memory) else memory // MAP_INPUT_SHARE
                whole = combined(query, source, combiner)
                for rows in in_parts(frames, tables[source].schema, most_bytes):
                    connection.register(source, rows)
                    answer(connection, whole, ctx)
                    # Or it would be held while the next is gathered.
                    connection.unregister(source)
                    del rows
            return
        with gathered(frames, empties, task["memory"] // REDUCE_INPUT_SHARE) as sides:
            known = {name: rows for name, rows in zip(sources, sides) if is_known(rows)}
            for name, rows in known.items():
                connection.register(name, rows)
                if combiner:
                    with errors_of_query():
                        recombine(connection, name, rows.column_names, combiner)
            if known or not is_divided:
                answer(connection, query, ctx)


@lru_cache(maxsize=None)
def reads_once(query: str, memory: int) -> bool:
    with closing(database(memory).cursor()) as connection:
        return reads_one_relation_once(Catalog(connection).parse(query))


def is_known(table: Any) -> bool:
    return bool(table.num_columns) and b"no_rows" not in (table.schema.metadata or {})


def register_all(connection: Any, tables: dict[str, Any], query: str) -> None:
    """A result with no rows may have no known columns. It gets those that the query asks of it."""
    taken = {name.lower() for table in tables.values() for name in table.column_names}
    for relation, table in tables.items():
        spellings: dict[str, str] = {}
        for name in table.column_names:
            if (other := spellings.setdefault(name.lower(), name)) != name:
                raise JobError(f"to SQL, {other} and {name} of {relation} are one name; rename one")
        if not is_known(table):
            asked = columns_asked_of(relation, Catalog(connection).parse(query), taken)
            added = {name: pa.nulls(0) for name in sorted(asked - set(spellings))}
            own = dict(zip(table.column_names, table.columns))
            table = pa.table({**own, **added} or {"_no_rows": pa.nulls(0)})
            taken |= asked
        connection.register(relation, table)


@contextmanager
def errors_of_query() -> Iterator[None]:
    """DuckDB's first paragraph is the cause, and the rest points into the query."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split())
        raise (JobError if isinstance(error, ERRORS_OF_QUERY) else QueryError)(cause) from None


class QueryError(Exception):
    """A query has failed on some rows, which its message may quote."""


def require_no_rows(connection: Any, query: str) -> None:
    """Finds what only the columns' names show, such as a subquery's aggregate of outer columns."""
    with errors_of_query():
        if connection.sql(query).limit(1).to_arrow_table().num_rows:
            raise JobError("it gives a row even with no input, so every task would give one")


def combined(query: str, source: str, combiner: str | None) -> str:
    """In one query with its combiner, a map's rows need never be held."""
    if not combiner:
        return query
    return f'with "{source}" as (from ({query}\n)) from ({without_end(combiner)}\n)'


def is_exact(connection: Any, query: str) -> bool:
    """Whether equal values of its columns are the same, and their sums too in any order."""
    # A query that cannot be bound is for its first task to report.
    with suppress(duckdb.Error):
        types = map(str, connection.sql(query).types)
        return "collate" not in query.lower() and all(map(EXACT_TYPE.fullmatch, types))
    return False


def without_end(query: str) -> str:
    """A semicolon would end the query that this one is put in."""
    text = query.encode()
    ends = [at for at, _ in duckdb.tokenize(query) if text[at : at + 1] == b";"]
    return text[: min(ends, default=None)].decode()


def answer(connection: Any, query: str, ctx: Context) -> None:
    with errors_of_query():
        for batch in batches_of(narrowed(connection.sql(query)).to_arrow_reader(BATCH_ROWS)):
            ctx._add(batch, None)


def narrowed(relation: Any) -> Any:
    """A sum of integers has 128 bits, which Arrow would make a decimal, so it becomes a bigint."""
    types = [str(it) for it in relation.types]
    if not any(map(HUGEINT.search, types)):
        return relation
    columns = []
    for number, (name, found) in enumerate(zip(relation.columns, types), 1):
        value = f"#{number}"
        if HUGEINT.fullmatch(found):
            value = (
                f"if({value} not between {SMALLEST} and {LARGEST}, error('{TOO_LARGE}'), {value})"
            )
        if HUGEINT.search(found):
            value = f"cast({value} as {HUGEINT.sub('BIGINT', found)})"
        columns.append(f"{value} as {quoted(name)}")
    return relation.project(", ".join(columns))


def in_parts(
    frames: Iterable[tuple[bytes, Any]], schema: Any, most_bytes: int | None
) -> Iterator[Any]:
    """Tables of about `most_bytes`, or else one stream. Even no rows give one, for its columns.

    DuckDB can read a stream only once, and cannot tell which side of a join it should be.
    """
    batches: Iterator[Any] = (
        decode(content) if kind == ARROW else pa.record_batch([content.split("\n")[:-1]], schema)
        for kind, content in frames
        if kind in (ARROW, LINES, JSON)
    )
    first = next(batches, empty(schema))
    # The first tells which columns come narrowed.
    schema, batches = first.schema, chain([first], batches)
    if most_bytes is None:
        yield pa.RecordBatchReader.from_batches(schema, batches)
        return
    held: list[Any] = []
    size = 0
    for batch in batches:
        if size >= most_bytes:
            yield pa.Table.from_batches(held)
            held, size = [], 0
        held.append(batch)
        size += batch.get_total_buffer_size()
    yield pa.Table.from_batches(held)


@contextmanager
def gathered(
    frames: Iterable[tuple[bytes, Any]], empties: list[Any], most_bytes: int
) -> Iterator[list[Any]]:
    """A table for each source, whose batches come in turn. Past `most_bytes` they go to disk."""
    batches: list[list[Any]] = [[it] for it in empties]
    payloads = (content for kind, content in frames if kind == ARROW)
    size, spilled = 0, []
    with ExitStack() as stack:
        spill = stack.enter_context(tempfile.NamedTemporaryFile(dir=WORKING_FOLDER))
        for turn, payload in enumerate(payloads):
            size += len(payload)
            if size <= most_bytes:
                batches[turn % len(batches)].append(decode(payload))
            else:
                spilled.append((turn, spill.write(payload)))
        spill.flush()
        mapped = stack.enter_context(pa.memory_map(spill.name))
        for turn, length in spilled:
            batches[turn % len(batches)].append(decode(mapped.read_buffer(length)))
        yield list(map(pa.Table.from_batches, batches))

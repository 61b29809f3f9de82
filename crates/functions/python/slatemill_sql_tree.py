"""DuckDB's parse tree of a query, and what DuckDB knows of the functions in it."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from slatemill_host import JobError

if TYPE_CHECKING:
    Node = dict[str, Any]

CLOCKS = {"now", "today", "get_current_time", "get_current_timestamp", "transaction_timestamp"}
CLOCKS |= {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
CLOCKS |= {"current_localtime", "current_localtimestamp"}


class Catalog:
    """DuckDB's parser, and what it knows of functions."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @cached_property
    def functions(self) -> dict[str, list[tuple[str, str, str]]]:
        functions: dict[str, list[tuple[str, str, str]]] = {}
        listing = """
            select function_name, function_type, stability, macro_definition
            from duckdb_functions()
        """
        for name, *facts in self.connection.execute(listing).fetchall():
            functions.setdefault(name, []).append(tuple(facts))
        return functions

    def parse(self, query: str) -> Node:
        [(text,)] = self.connection.execute("select json_serialize_sql(?)", [query]).fetchall()
        tree = json.loads(text)
        if tree["error"] or len(tree["statements"]) != 1:
            raise JobError(f"it must be one SELECT: {tree.get('error_message', 'it is several')}")
        node: Node = tree["statements"][0]["node"]
        return node

    def kinds(self, name: str, inside: tuple[str, ...] = ()) -> set[str]:
        """Whether a function is, or as a macro calls, an "aggregate" or one that is "volatile"."""
        found = {"volatile"} if name in CLOCKS else set()
        for kind, stability, macro in self.functions.get(name, []):
            if kind == "aggregate":
                found.add(kind)
            elif stability == "VOLATILE" and name != "error":
                found.add("volatile")
            elif kind == "macro" and name not in inside:
                for called in expressions(self.parse(f"select {macro}")["select_list"]):
                    found |= self.kinds(function_name(called), (*inside, name))
        return found

    def aggregates(self, tree: Any) -> list[Node]:
        return [it for it in expressions(tree) if "aggregate" in self.kinds(function_name(it))]


def nodes(tree: Any) -> Iterator[Node]:
    """Everything in `tree`, subqueries too."""
    if isinstance(tree, dict):
        yield tree
    for child in children(tree):
        yield from nodes(child)


def reads_one_relation_once(query: Node) -> bool:
    return sum(it.get("type") == "BASE_TABLE" for it in nodes(query)) == 1


def columns_asked_of(relation: str, query: Node, others: Collection[str]) -> set[str]:
    """The columns that a query may mean to be of `relation`, if other relations have `others`."""
    every = list(nodes(query))
    tables = (it for it in every if it.get("table_name", "").lower() == relation.lower())
    own = {name for table in tables for name in relation_names(table)}
    aliased = [it for it in every if "class" in it and it["alias"]]
    # In `sum(n) as n`, the name is a column's first.
    results = {output_name(it) for it in aliased} - {
        output_name(it) for it in aliased if output_name(it) in map(column_name, expressions(it))
    }
    asked = set()
    for node in every if own else ():
        if own & set(relation_names(node)):
            asked |= {name.lower() for name in node.get("using_columns", [])}
        *scope, name = map(str.lower, node.get("column_names", [""]))
        if scope[-1] in own if scope else name and name not in {*others, *results}:
            asked.add(name)
    return asked


def children(tree: Any) -> Iterator[Any]:
    return iter(tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ())


def expressions(tree: Any) -> Iterator[Node]:
    """Every expression in `tree`, short of those inside subqueries."""
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for child in children(tree):
        if not (isinstance(tree, dict) and child is tree.get("subquery")):
            yield from expressions(child)


def function_name(expression: Node) -> str:
    return str(expression["function_name"]).lower() if expression["class"] == "FUNCTION" else ""


def column_name(expression: Node) -> str:
    return (
        str(expression["column_names"][-1]).lower() if expression["class"] == "COLUMN_REF" else ""
    )


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def output_name(expression: Node) -> str:
    return str(expression["alias"]).lower() or column_name(expression)


def conjuncts(condition: Node | None) -> Iterator[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        for child in condition["children"]:
            yield from conjuncts(child)
    elif condition:
        yield condition


def relation_names(node: Node) -> Iterator[str]:
    if node.get("type") == "JOIN":
        yield from (*relation_names(node["left"]), *relation_names(node["right"]))
    if node.get("type") != "EMPTY":
        yield str(node.get("alias") or node.get("table_name", "")).lower()


def clauses(select: Node) -> list[Any]:
    return [value for key, value in select.items() if key not in ("from_table", "cte_map")]

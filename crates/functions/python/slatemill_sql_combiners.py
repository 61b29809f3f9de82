"""What a combiner and the reducer after it may do, so that what is combined never shows."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from slatemill_host import JobError
from slatemill_sql_tree import (
    Catalog,
    children,
    clauses,
    column_name,
    expressions,
    function_name,
    output_name,
    quoted,
)

if TYPE_CHECKING:
    from slatemill_sql_tree import Node

COMBINERS = {"sum", "min", "max"}


def combined_columns(node: Node, sources: Collection[str], by: Collection[str]) -> dict[str, str]:
    """For each column that a combiner adds up, its function."""
    rule = (
        "a combiner may only select from one of `from`, group by its other columns, and take"
        " `sum`, `min` or `max` of a column under that column's own name"
    )
    source = node.get("from_table", {})
    if (
        source.get("table_name", "").lower() not in sources
        or node["modifiers"]
        or node["cte_map"]["map"]
    ):
        raise JobError(rule)
    if (
        node["where_clause"]
        or node["having"]
        or node["qualify"]
        or source["column_name_alias"]
        or len(node["group_sets"]) > 1
    ):
        raise JobError(rule)
    combined, plain = {}, set()
    for item in node["select_list"]:
        arguments = [it["expression"] for it in item.get("arguments", [])]
        if column_name(item) and output_name(item) == column_name(item):
            plain.add(column_name(item))
        elif (
            function_name(item) in COMBINERS
            and list(map(column_name, arguments)) == [output_name(item)] != [""]
            and not (item["distinct"] or item["filter"])
        ):
            combined[output_name(item)] = function_name(item)
        else:
            raise JobError(rule)
    if missing := set(by) - plain:
        raise JobError(
            f"a combiner must keep the columns of shuffle.by; add {', '.join(sorted(missing))}"
        )
    return combined


def recombine(connection: Any, source: str, columns: list[str], combiner: str) -> None:
    """Leaves `source` one row for each group, in order, which shows nothing of the map tasks."""
    functions = combined_columns(Catalog(connection).parse(combiner), [source.lower()], ())
    items = (f"{functions.get(it.lower(), '')}({quoted(it)}) as {quoted(it)}" for it in columns)
    whole = f"select {', '.join(items)} from {quoted(source)} group by all order by all"
    connection.execute(f'create temp table "{source} combined" as {whole}')
    connection.unregister(source)
    connection.execute(f'alter table "{source} combined" rename to {quoted(source)}')


def check_after_combiner(
    catalog: Catalog, tree: Any, sources: Collection[str], combined: dict[str, str]
) -> None:
    """A reducer cannot tell how many rows the combiner has made one, so it must go on alike."""
    rule = (
        "after a combiner, the reducer must first select from `from` alone, group, and take the"
        " same `sum`, `min` or `max` of each combined column; to count, sum a column of 1s"
    )
    if (
        not isinstance(tree, dict)
        or "from_table" not in tree
        or tree["from_table"].get("table_name", "").lower() not in sources
    ):
        if isinstance(tree, dict) and str(tree.get("table_name", "")).lower() in sources:
            raise JobError(rule)
        for child in children(tree):
            check_after_combiner(catalog, child, sources, combined)
        return
    allowed, aggregates = [], catalog.aggregates(clauses(tree))
    for call in aggregates:
        arguments = [it["expression"] for it in call["arguments"]]
        if (
            len(arguments) == 1
            and combined.get(column_name(arguments[0])) == function_name(call)
            and not call["distinct"]
        ):
            allowed += arguments
        elif not (call["distinct"] or function_name(call) in ("min", "max")):
            raise JobError(rule)
    # In HAVING and ORDER BY, a name outside an aggregate is that of a result.
    before = [tree["select_list"], tree["where_clause"], tree["group_expressions"], aggregates]
    used = [
        it for it in expressions(before) if column_name(it) in combined or it["class"] == "STAR"
    ]
    is_grouped = (
        aggregates or tree["group_sets"] or tree["aggregate_handling"] == "FORCE_AGGREGATES"
    )
    if (
        not is_grouped
        or tree["from_table"]["column_name_alias"]
        or any(all(it is not own for own in allowed) for it in used)
    ):
        raise JobError(rule)
    check_after_combiner(catalog, [clauses(tree), tree["cte_map"]], sources, combined)

"""The check-ins updater: a count and a sum for each user."""

from typing import Any


def add(event: Any, slate: dict[str, int] | None, ctx: Any) -> dict[str, int]:
    totals = slate or {"count": 0, "sum": 0}
    totals["count"] += 1
    totals["sum"] += event.value["amount"]
    return totals

"""Each user's count and total over the minute up to each event."""

from typing import Any

from slatemill import Event, StreamContext


def last_minute(event: Event, slate: Any, ctx: StreamContext) -> Any:
    recent = [past for past in slate or [] if past[0] >= event.time - 60_000]
    recent.append([event.time, event.value["amount"]])
    total = sum(amount for _, amount in recent)
    ctx.emit(event.key, {"end": event.time, "count": len(recent), "total": total})
    return recent

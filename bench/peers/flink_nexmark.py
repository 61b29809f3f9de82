"""The Nexmark examples in Flink SQL. Each gives the rows that a test takes from our result."""

from pathlib import Path

COLUMNS = {
    "person": "id bigint, name string, city string, state string",
    "auction": "id bigint, seller bigint, category bigint, expires bigint",
    "bid": "auction bigint, bidder bigint, price bigint",
}
TEN_SECONDS = "descriptor(ts), interval '10' second"
DAY = "descriptor(ts), interval '1' day"
WINDOW = "window_start, window_end"


def millis(time: str) -> str:
    return f"cast(timestampdiff(second, timestamp '1970-01-01 00:00:00', {time}) as bigint) * 1000"


NUMBERS = "a bigint, b bigint, c bigint"
QUERIES = {
    3: (
        "a bigint, b string, c string",
        """select auction.id, name, city from auction join person on seller = person.id
        where category = 10 and state in ('or', 'id', 'ca')""",
    ),
    4: (
        NUMBERS,
        f"""with placed as (
            select id, category, price, bid.ts as ts from auction join bid on bid.auction = id
            where bid.ts between auction.ts and auction.ts + interval '1' second
            and bid.date_time <= expires
        ), closed as (
            select category, max(price) as price, window_time as ts
            from table(tumble(table placed, {DAY})) group by id, category, {WINDOW}, window_time
        )
        select {millis("window_start")}, category, cast(floor(avg(cast(price as double))) as bigint)
        from table(tumble(table closed, {DAY})) group by category, {WINDOW}""",
    ),
    5: (
        NUMBERS,
        f"""with counts as (
            select auction, count(*) as bids, {WINDOW}
            from table(hop(table bid, descriptor(ts), interval '2' second, interval '10' second))
            group by auction, {WINDOW}
        ), most as (select max(bids) as bids, {WINDOW} from counts group by {WINDOW})
        select {millis("counts.window_end")}, auction, counts.bids from counts join most
        on counts.window_start = most.window_start and counts.window_end = most.window_end
        and counts.bids = most.bids""",
    ),
    7: (
        "a bigint, b bigint",
        f"""select {millis("window_end")}, price from (
            select *, row_number() over (partition by {WINDOW} order by price desc) as place
            from table(tumble(table bid, {TEN_SECONDS}))
        ) where place <= 1""",
    ),
    8: (
        "a bigint, b bigint, c string",
        f"""select {millis("joined.window_end")}, id, name from (
            select id, name, {WINDOW} from table(tumble(table person, {TEN_SECONDS}))
            group by id, name, {WINDOW}
        ) joined join (
            select seller, {WINDOW} from table(tumble(table auction, {TEN_SECONDS}))
            group by seller, {WINDOW}
        ) sold on id = seller
        and joined.window_start = sold.window_start and joined.window_end = sold.window_end""",
    ),
    # Flink joins two sessions that touch, so its gap is a millisecond less.
    11: (
        NUMBERS,
        """select min(date_time), bidder, count(*) from bid
        group by bidder, session(ts, interval '9.999' second(1, 3))""",
    ),
}


def statements(number: int, home: Path) -> str:
    """It reads `nexmark/` and writes `out/`."""
    files = "'connector' = 'filesystem', 'format' = 'json', 'path' = 'file://%s'"
    sources = [
        f"""create table {name} (
            {columns}, date_time bigint, ts as cast(to_timestamp_ltz(date_time, 3) as timestamp(3)),
            watermark for ts as ts - interval '5' second
        ) with ({files % (home / "nexmark")}, 'source.path.regex-pattern' = '.*/{name}-[^/]*')"""
        for name, columns in COLUMNS.items()
    ]
    columns, query = QUERIES[number]
    sink = f"create table results ({columns}) with ({files % (home / 'out')})"
    return ";".join([*sources, sink, f"insert into results {query}"])

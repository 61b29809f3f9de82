"""The Nexmark examples: what their results say, and the same from DuckDB."""

from sites import example

QUERIES = [3, 4, 5, 7, 8, 11]
DAY = 86_400_000
FACTS = {
    3: lambda it: [(it["left"]["id"], it["right"]["name"], it["right"]["city"])],
    4: lambda it: [(it["start"], it["value"]["category"], int(it["value"]["price"]))],
    5: lambda it: [
        (it["end"], top["value"]["auction"], top["value"]["bids"]) for top in it["value"]
    ],
    7: lambda it: [(it["end"], it["value"][0]["price"])],
    8: lambda it: [(it["left"]["end"], it["left"]["value"]["id"], it["left"]["value"]["name"])],
    11: lambda it: [(it["start"], it["value"]["bidder"], it["value"]["bids"])],
}
"""From a row of a query's sink to the rows that its SQL gives."""
SQL = {
    3: """select auction.id, name, city from auction join person on seller = person.id
        where category = 10 and state in ('or', 'id', 'ca')""",
    4: f"""select day, category, floor(avg(price))::bigint from (
            select bid.date_time // {DAY} * {DAY} as day, id, category, max(price) as price
            from auction join bid on auction = id
            where bid.date_time between auction.date_time and expires group by all
        ) group by all""",
    5: """select ends, auction, bids from (
            select date_time // 2000 * 2000 + later as ends, auction, count(*) as bids
            from bid, range(2000, 10001, 2000) steps(later) group by all
        ) qualify bids = max(bids) over (partition by ends)""",
    7: "select date_time // 10000 * 10000 + 10000, max(price) from bid group by all",
    8: """select distinct person.date_time // 10000 * 10000 + 10000, person.id, name
        from person join auction
        on seller = person.id and person.date_time // 10000 = auction.date_time // 10000""",
    11: """select min(date_time), bidder, count(*) from (
            select *, sum(starts::int) over (partition by bidder order by date_time) as session
            from (
                select bidder, date_time, date_time - lag(date_time, 1, 0)
                    over (partition by bidder order by date_time) >= 10000 as starts from bid
            )
        ) group by bidder, session""",
}


def query(number):
    return example(f"nexmark/q{number}.yaml")


def facts(number, rows):
    return sorted(fact for row in rows for fact in FACTS[number](row))


def answer(number, folder):
    import duckdb

    connection = duckdb.connect()
    for name in ["auction", "bid", "person"]:
        connection.sql(f"create view {name} as from read_json('{folder}/{name}*')")
    return sorted(connection.sql(SQL[number]).fetchall())

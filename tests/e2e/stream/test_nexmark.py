"""The Nexmark examples, on a small auction site of the same shape, against DuckDB."""

from random import Random

import pytest

from e2e.stream import nexmark
from e2e.stream.jobs import START, lines, read_sink
from sites import REPO


def write_events(site):
    random, people, auctions, bids = Random(1), [], [], []
    for n in range(5000):
        time = START + n * 20
        if n % 50 == 0:
            place = {"city": f"city {n}", "state": random.choice(["or", "ca", "wa"])}
            people.append({"id": n, "name": f"person {n}", "date_time": time, **place})
        elif n % 10 == 1:
            sale = {"seller": random.choice(people[-9:])["id"], "category": random.randint(10, 12)}
            auctions.append({"id": n, "date_time": time, "expires": time + 900, **sale})
        else:
            bid = {"bidder": random.choice(people)["id"], "price": random.randrange(10**6)}
            bids.append({"auction": random.choice(auctions[-9:])["id"], "date_time": time, **bid})
    for name, events in [("person", people), ("auction", auctions), ("bid", bids)]:
        site.files.write(f"nexmark/{name}.jsonl", lines(events))


@pytest.mark.parametrize("number", nexmark.QUERIES)
def test_a_query_is_short_and_gives_the_answer_of_duckdb(local, number):
    assert len((REPO / f"examples/nexmark/q{number}.yaml").read_text().splitlines()) < 30
    write_events(local)
    local.run(nexmark.query(number))
    expected = nexmark.answer(number, local.root / "nexmark")
    assert len(expected) >= 3
    assert nexmark.facts(number, read_sink(local, f"out/q{number}")) == expected

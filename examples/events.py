#!/usr/bin/env python3
"""Prints made-up events for the stream examples, one JSON value a line.

python3 examples/events.py checkins --count 1000 |
    curl --data-binary @- localhost:8080/v1/sources/checkins
"""

import argparse
import json
import time
from random import Random

USERS = ["ada", "bo", "cyd", "dev", "eli", "fay", "gus", "hal"]
VENUES = ["Flint & Co", "flint and co (station)", "Millmart", "MILLMART #12", "Town Library"]
TOPICS = ["ferry", "football", "jazz", "market", "quarry", "rain"]


def checkin(random: Random, now: int) -> dict[str, object]:
    amount = random.randint(1, 99)
    return {"user": random.choice(USERS), "venue": random.choice(VENUES), "amount": amount}


def post(random: Random, now: int) -> dict[str, object]:
    """Each minute has a favourite topic."""
    favourite = TOPICS[now // 60_000 % len(TOPICS)]
    topic = favourite if random.random() < 0.4 else random.choice(TOPICS)
    user, author = random.sample(USERS, 2)
    repost = {"repostOf": author} if random.random() < 0.3 else {}
    return {"user": user, "text": f"News of #{topic}", **repost}


def reading(random: Random, now: int) -> dict[str, object]:
    return {"device": f"pump-{random.randint(1, 5)}", "celsius": round(random.gauss(40, 3), 1)}


def play(random: Random, now: int) -> dict[str, object]:
    """Low-numbered songs are the hits."""
    return {"song": f"song-{int(1000 * random.random() ** 3)}"}


KINDS = {"checkins": checkin, "plays": play, "posts": post, "readings": reading}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--count", type=int, default=100, help="how many events (default: 100)")
    parser.add_argument("--seed", type=int, help="makes the same events each time")
    parser.add_argument("--end", type=int, help="the last event's time in ms (default: now)")
    args = parser.parse_args()

    random = Random(args.seed)
    end = time.time_ns() // 1_000_000 if args.end is None else args.end
    for seconds_ago in reversed(range(args.count)):
        now = end - 1000 * seconds_ago
        print(json.dumps({"ts": now, **KINDS[args.kind](random, now)}))


if __name__ == "__main__":
    main()

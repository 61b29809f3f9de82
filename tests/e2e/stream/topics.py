"""What the tests of Kafka share."""

import json
from collections import defaultdict

from e2e.stream.jobs import assert_same, checksums
from sites.local import LocalSite


def put_secret(site, name, keys):
    if not isinstance(site, LocalSite):
        return site.create("secrets", name, stringData=keys)
    site.env["SLATEMILL_SECRETS"] = str(site.home / "secrets")
    (site.home / "secrets" / name).mkdir(parents=True, exist_ok=True)
    for key, value in keys.items():
        (site.home / "staged").write_text(value)
        (site.home / "staged").replace(site.home / "secrets" / name / key)
    return None


def stalls(job, cause):
    job.until(
        lambda: cause in (job.condition("Stalled") or {}).get("message", ""), f"it said {cause!r}"
    )


def assert_sent_once(kafka, topic, job, events):
    """A `read_committed` reader gets each of the ledger's results once, and in order."""
    job.until(lambda: len(kafka.records(topic)) >= len(events), "every result was sent")
    sent = defaultdict(list)
    for record in kafka.records(topic):
        sent[record.key().decode()].append(json.loads(record.value()))
    assert_same(sent, checksums(events))

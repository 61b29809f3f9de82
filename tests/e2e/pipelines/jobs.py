"""Pipelines and tables that several tests share."""

import io
import json
import random
import zipfile
from datetime import date, timedelta
from decimal import Decimal
from textwrap import dedent

import pyarrow as pa
import pyarrow.parquet as pq

from sites import manifest

RATES = {"EUR": 1.25, "GBP": 1.5, "USD": 1.0}
RATES_CSV = "currency,rate\n" + "".join(f"{name},{rate}\n" for name, rate in RATES.items())
RATES_TABLE = {"name": "rates", "paths": ["rates.csv"], "format": "csv", "key": "currency"}
RATES_TABLE["schema"] = {"rate": "double"}


def pipeline(inputs, steps, outputs=None, name="job", app=None, **spec):
    """Unless told otherwise, the last step's rows go to out/ as Parquet."""
    outputs = outputs or [to_parquet(steps[-1]["name"])]
    files = {"files": {"app.py": dedent(app)}} if app else {}
    spec = {"inputs": inputs, "steps": steps or None, "outputs": outputs, **files, **spec}
    return manifest("MapReduceJob", name, **{key: it for key, it in spec.items() if it is not None})


def copy(source, name="job", **output):
    """A job that writes an input's rows to out/."""
    return pipeline([source], [], [to_parquet(source["name"], **output)], name)


def rows_in(format, name="src", **more):
    return {"name": name, "paths": [f"{name}/"], "format": format, **more}


def step(name, *sources, by=None, **more):
    return {
        "name": name,
        "from": list(sources),
        **({} if by is None else {"shuffle": {"by": by}}),
        **more,
    }


def to_parquet(source, **more):
    return {"from": source, "path": "out/", "format": "parquet", "overwrite": True, **more}


def python(name, **more):
    return {"python": f"app:{name}", **more}


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(
        pa.Table.from_pylist(table) if isinstance(table, list) else table, sink, **options
    )
    return sink.getvalue()


def jsonl(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def read_table(site, folder="out"):
    """It fails unless all parts have one schema."""
    names = site.files.names(folder)
    assert "_SUCCESS" in names
    parts = [name for name in names if name.startswith("part-")]
    return pa.concat_tables(
        pq.read_table(io.BytesIO(site.files.read(f"{folder}/{it}"))) for it in parts
    )


def read_rows(site, folder="out"):
    return read_table(site, folder).to_pylist()


def read_json(site, folder="out"):
    names = [
        name for name in site.files.names(folder) if name.endswith(".jsonl") and "/" not in name
    ]
    lines = b"".join(site.files.read(f"{folder}/{name}") for name in names).splitlines()
    return list(map(json.loads, lines))


def unordered(rows):
    return sorted(rows, key=repr)


def orders(count, seed=0):
    pick = random.Random(seed)
    return [
        {
            "id": n,
            "customer": pick.choice([None, *(f"c{k}" for k in range(20))]),
            "currency": pick.choice(list(RATES)),
            "amount": Decimal(pick.randrange(100_000)).scaleb(-2),
            "day": date(2026, 1, 1) + timedelta(pick.randrange(4)),
        }
        for n in range(count)
    ]


def write_orders(site, count=600, files=3):
    rows = orders(count)
    for n in range(files):
        site.files.write(f"orders/{n}.parquet", parquet(rows[n::files], row_group_size=50))
    site.files.write("rates.csv", RATES_CSV)
    return [row for n in range(files) for row in rows[n::files]]


def refusal(site, job):
    """The message of a job that fails at once and once, and leaves no output."""
    message = site.start(job).failed()
    assert site.files.names("out") == []
    assert [error["attempt"] for error in site.jobs[-1].status()["errors"]] == [1]
    return message


def explain(local, job):
    local.files.write("explained.yaml", json.dumps(job))
    done = local.slatemill("run", "explained.yaml", "--explain")
    assert done.returncode == 0, done.stderr
    return [line.strip() for line in done.stdout.splitlines()[1:]]


def write_wheel(path, version):
    info = f"greeting-{version}.dist-info"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("greeting.py", f"VERSION = '{version}'")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")

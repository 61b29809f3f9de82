"""Random pipelines with `reuse`, and what may happen between their runs."""

import json
import os
import shutil
from random import Random
from signal import SIGKILL

from e2e.pipelines.jobs import write_wheel
from sites import manifest, wait_for

APP = """
import os

def scale(row, ctx):
    ctx.count("rows")
    rate = ctx.table("rates")[row["k"][0]]["rate"]
    n = row["n"] * rate * ctx.args["by"] + int(os.environ["PLUS"]) + CONSTANT
    ctx.write({"k": row["k"], "n": n, "file": ctx.file})

def tag(row, ctx):
    import greeting
    ctx.write(row | {"seen": f"{row['seen']}/{ctx.args['tag']}/{greeting.VERSION}"})

def mix(key, rows, ctx):
    ctx.write({"k": key, "seen": str(len("+".join(row["seen"] for row in rows)) * 7)})

def fold(key, rows, ctx):
    rows = list(rows)
    if key == "a0":
        with ctx.open("a0.txt") as file:
            file.write(b"%d" % len(rows))
    ctx.write({"k": key, "seen": ctx.args["gap"].join(f"{r['file']}:{r['n']}" for r in rows)})
"""


class History:
    """A pipeline whose result depends on everything that a step can see, and on order."""

    def __init__(self, site, seed):
        self.site, self.random = site, Random(seed)
        self.knobs = dict.fromkeys(["plus", "constant", "gap", "least", "tag", "rounds"], 0)
        self.knobs |= {"by": 1, "reducers": 2}
        self.later, self.has_rounds, self.image, self.version = [], False, None, 0
        for _ in range(5):
            self.add_file()
        self.change_table()

    def draw_pipeline(self):
        """Adds steps, each of which reads the last or an earlier one. The last may be repeated."""
        for number in range(self.random.randint(1, 3)):
            source = self.random.choice(["folded", *(f"later{n}" for n in range(number))])
            self.later.append((source, self.random.choice(["sql", "tag", "mix"])))
        self.has_rounds = self.random.random() < 0.4
        index = {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(self.site.home / "index")}
        self.site.env |= index | {"XDG_CACHE_HOME": str(self.site.home / "cache")}
        self.release_package()

    def release_package(self):
        self.version += 1
        wheel = self.site.home / f"index/greeting-{self.version}.0-py3-none-any.whl"
        write_wheel(wheel, f"{self.version}.0")

    def change_image(self):
        self.image = f"example.test/worker:{self.random.randrange(10**6)}"

    def files(self):
        return sorted((self.site.root / "in").iterdir())

    def text(self):
        pick = self.random.choice
        rows = [{"k": pick("ab") + pick("0123"), "n": pick(range(10))} for _ in range(20)]
        return "".join(json.dumps(row) + "\n" for row in rows) + "{broken\n"

    def add_file(self):
        self.site.files.write(f"in/{self.random.randrange(10**6):06}.jsonl", self.text())

    def remove_file(self):
        if len(self.files()) > 2:
            self.random.choice(self.files()).unlink()

    def rename_file(self):
        file = self.random.choice(self.files())
        file.rename(file.with_stem(f"{self.random.randrange(10**6):06}"))

    def rewrite_with_the_same_size_and_time(self):
        file = self.random.choice(self.files())
        before = file.stat()
        file.write_text(self.text())
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert file.stat().st_size == before.st_size

    def change_table(self):
        self.site.files.write("rates.csv", f"k,rate\na,1\nb,{self.random.randrange(1, 10)}\n")

    def turn_knob(self):
        self.knobs[self.random.choice(sorted(self.knobs))] += 1

    def damage_cache(self):
        objects = sorted(it for it in (self.site.root / "cache").rglob("*") if it.is_file())
        for file in self.random.sample(objects, len(objects) // 4):
            if self.random.random() < 0.5:
                file.unlink()
            elif data := bytearray(file.read_bytes()):
                data[self.random.randrange(len(data))] ^= 1
                # A new file, since an output may share this one's storage.
                file.unlink()
                file.write_bytes(data)

    def kill_a_run(self):
        self.turn_knob()
        job = self.site.start(self.job("killed", "cache/", "scrap"))
        wait_for(lambda: job.leases("map") or job.outcome(), "a map ran")
        job.process.send_signal(SIGKILL)
        job.close()

    def job(self, name, cache, out):
        knobs = self.knobs
        steps = [
            {
                "name": "scaled",
                "from": ["rows"],
                "map": {"python": "app:scale", "args": {"by": knobs["by"]}},
            },
            {
                "name": "folded",
                "from": ["scaled"],
                "shuffle": {"by": ["k"]},
                "reducers": knobs["reducers"],
                "reduce": {"python": "app:fold", "args": {"gap": "-" * knobs["gap"]}},
            },
        ]
        repeat = None
        for number, (source, kind) in enumerate(self.later):
            sql = f"select k, seen from {source} where length(seen) > {knobs['least'] * 2}"
            functions = {
                "sql": {"map": {"sql": sql}},
                "tag": {"map": {"python": "app:tag", "args": {"tag": knobs["tag"]}}},
                "mix": {"shuffle": {"by": ["k"]}, "reduce": {"python": "app:mix"}},
            }
            steps.append(
                {"name": (name_of_step := f"later{number}"), "from": [source], **functions[kind]}
            )
            if self.has_rounds:
                feed = {source: name_of_step}
                repeat = {"steps": [name_of_step], "feed": feed, "max": 2 + knobs["rounds"]}
        rates = {"name": "rates", "paths": ["rates.csv"], "format": "csv", "key": "k"}
        outputs = [
            {"from": step["name"], "path": f"{out}/{step['name']}/", "format": "jsonl"}
            for step in steps
        ]
        return manifest(
            "MapReduceJob",
            name,
            inputs=[{"name": "rows", "paths": ["in/"], "format": "jsonl"}],
            tables=[rates | {"schema": {"rate": "bigint"}}],
            steps=steps,
            outputs=[output | {"overwrite": True} for output in outputs],
            files={"app.py": f"{APP}\nCONSTANT = {knobs['constant']}\n"},
            env=[{"name": "PLUS", "value": str(knobs["plus"])}],
            onError="deadLetter",
            pip=["greeting"] if any(kind == "tag" for _, kind in self.later) else None,
            image=self.image,
            repeat=repeat,
            reuse={"path": cache},
        )

    def result(self, name, cache):
        """Every published file, the user's counter, and how many tasks were reused."""
        shutil.rmtree(self.site.root / "out", ignore_errors=True)
        counters = self.site.run(self.job(name, cache, "out"))["counters"]
        names = [it for it in self.site.files.names("out") if not it.endswith("_SUCCESS")]
        files = {it: self.site.files.read(f"out/{it}") for it in names}
        return (files, counters["rows"]), counters.get("tasksReused", 0)


CHANGES = [
    History.add_file,
    History.remove_file,
    History.rename_file,
    History.rewrite_with_the_same_size_and_time,
    History.change_table,
    History.turn_knob,
    History.turn_knob,
    History.release_package,
    History.change_image,
    History.damage_cache,
    History.kill_a_run,
]

"""JSON Lines and text for streams, as people save them. Batch input is in batch/test_input.py."""

import codecs
import gzip

from e2e.stream.jobs import by_key, folder, halted, read_sink, sink, step, stream

LINES = '{"city": "Zürich", "n": 1}\n{"city": "São Paulo", "n": 2}\n{"city": "Zürich", "n": 3}\n'


def saved_as(text):
    clean = text.encode()
    return {
        "clean.txt": clean,
        "crlf.txt": clean.replace(b"\n", b"\r\n"),
        "cr.txt": clean.replace(b"\n", b"\r"),
        "no-last-end.txt": clean[:-1],
        "utf-8-mark.txt": codecs.BOM_UTF8 + clean,
        "utf-16-le.txt": codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
        "utf-16-be.txt": codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        "marked.txt.gz": gzip.compress(codecs.BOM_UTF8 + clean),
        "Données (copy) #2 + 100% [final].TXT": clean,
    }


def test_events_however_they_were_saved_are_the_clean_files_events(local):
    json_files = saved_as(LINES) | {
        "blank-lines.txt": "\n" + LINES.replace("\n", "\n \t\n") + "\n\n",
        "indented.txt": "".join(f"  {line} \n" for line in LINES.splitlines()),
        "escaped.txt": LINES.replace("ü", "\\u00fc").replace("ã", "\\u00E3"),
    }
    text_files = saved_as("café\n\n last \n")
    for source, files in [("json", json_files), ("text", text_files)]:
        for name, data in files.items():
            local.files.write(f"{source}/{name}", data)
    sources = [folder("json", key="city"), folder("text", format="text")]
    total = step("total", "json", update={"builtin": "sum", "args": {"field": "n"}})
    local.run(stream(sources=sources, steps=[total], sinks=[sink("text")]))

    dump = local.slatemill("slates", "dump", "total", "--state", "state/").stdout
    assert dump == f"São Paulo\t{2 * len(json_files)}\nZürich\t{4 * len(json_files)}\n"
    assert by_key(read_sink(local)) == {"": ["café", "", " last "] * len(text_files)}


def test_events_that_cannot_be_read_stop_the_job_with_the_file_and_the_cause(local):
    cases = {
        "legacy": (LINES.encode("cp1252"), "UTF-8"),
        "pretty": ('{\n  "city": "Bern"\n}\n', "not JSON"),
        "array": ('[{"city": "Bern"}]\n', "lacks its key field"),
    }
    jobs = {}
    for name, (data, _) in cases.items():
        local.files.write(f"{name}/events.jsonl", data)
        count = step("count", name, update={"builtin": "count"})
        sources, state = [folder(name, key="city")], {"path": f"state/{name}/"}
        jobs[name] = local.start(
            stream(name, sources=sources, steps=[count], state=state, workers=1)
        )
    for name, (_, cause) in cases.items():
        message = halted(local, jobs[name])
        assert f"{name}/events.jsonl" in message
        assert cause in message

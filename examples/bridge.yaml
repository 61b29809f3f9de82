# Batch to stream and back: counts the plays of each song in the history as a batch job, goes on
# live from the next file, and ranks the top 100 from a checkpoint of the running stream.
#
#   slatemill run examples/bridge.yaml
#   python3 examples/events.py plays --count 5000 > examples/data/plays/2026-01-04.jsonl
#   slatemill run examples/bridge-top100.yaml    # in another terminal, as often as you like
#   cat out/top100/part-00000
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: backfill
spec:
  input: {paths: ["examples/data/plays/2026-01-0[12].jsonl"]}
  map: {python: "app:by_song"}
  combine: {builtin: sum}
  # Each line of its output is a song, a tab and a count, which is a slate of the updater below.
  reduce: {builtin: sum}
  output: {path: out/backfill/}
  files:
    app.py: |
      import json

      def by_song(line, ctx):
          ctx.emit(json.loads(line)["song"], 1)
---
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata:
  name: plays
spec:
  after: [backfill]
  sources:
    - name: plays
      files: {path: examples/data/plays/, startAfter: 2026-01-02.jsonl}
      key: song
  steps:
    - {name: counts, from: [plays], update: {builtin: count}, initialSlates: out/backfill/}
  state: {path: out/plays-state/}

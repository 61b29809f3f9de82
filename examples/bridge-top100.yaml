# Ranks the 100 most played songs in the newest checkpoint of the stream in bridge.yaml.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: top100
spec:
  input: {slates: {statePath: out/plays-state/, step: counts}}
  map: {python: "app:by_plays"}
  shuffle: {keyFields: [numberDesc, text]}
  reduce: {command: [head, -n, "100"]}
  reducers: 1
  output: {path: out/top100/, overwrite: true}
  files:
    app.py: |
      def by_plays(line, ctx):
          song, plays = line.split("\t")
          ctx.emit((plays, song), "")

# Nexmark query 7: the highest bid of every 10 s.
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata: {name: nexmark-q7}
spec:
  sources:
    - {name: bids, files: {path: "nexmark/bid*", follow: false}, time: date_time}
  steps:
    - name: highest
      from: [bids]
      key: ""
      window: {size: 10s}
      update: {builtin: top, args: {field: price, "n": 1}}
  sinks:
    - {from: highest, files: {path: out/q7/, format: jsonl}}
  checkpointInterval: 1s

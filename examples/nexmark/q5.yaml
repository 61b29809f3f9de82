# Nexmark query 5: every 2 s, the auctions with the most bids in the last 10 s.
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata: {name: nexmark-q5}
spec:
  sources:
    - {name: bids, files: {path: "nexmark/bid*", follow: false}, key: auction, time: date_time}
  steps:
    - name: counts
      from: [bids]
      window: {size: 10s, every: 2s}
      update: {builtin: aggregate, args: {aggregates: "auction=max(auction), bids=count()"}}
    - name: hottest
      from: [counts]
      key: ""
      window: {size: 2s}
      update: {builtin: top, args: {field: value.bids, "n": 1, ties: true}}
  sinks:
    - {from: hottest, files: {path: out/q5/, format: jsonl}}
  checkpointInterval: 1s

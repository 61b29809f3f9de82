# Nexmark query 11: how many bids each bidder makes in a session.
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata: {name: nexmark-q11}
spec:
  sources:
    - {name: bids, files: {path: "nexmark/bid*", follow: false}, key: bidder, time: date_time}
  steps:
    - name: sessions
      from: [bids]
      window: {gap: 10s}
      update: {builtin: aggregate, args: {aggregates: "bidder=max(bidder), bids=count()"}}
  sinks:
    - {from: sessions, files: {path: out/q11/, format: jsonl}}
  checkpointInterval: 1s

# Nexmark query 8: the people who signed up and opened an auction in the same 10 s.
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata: {name: nexmark-q8}
spec:
  sources:
    - {name: auctions, files: {path: "nexmark/auction*", follow: false}, key: seller, time: date_time}
    - {name: persons, files: {path: "nexmark/person*", follow: false}, key: id, time: date_time}
  steps:
    - name: joined
      from: [persons]
      window: {size: 10s}
      update: {builtin: aggregate, args: {aggregates: "id=last(id), name=last(name)"}}
    - name: sold
      from: [auctions]
      window: {size: 10s}
      update: {builtin: count}
    - name: sellers
      join: {left: joined, right: sold, within: 0s}
  sinks:
    - {from: sellers, files: {path: out/q8/, format: jsonl}}
  checkpointInterval: 1s

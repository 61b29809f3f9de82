# Nexmark query 4: each day's mean closing price in each category.
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata: {name: nexmark-q4}
spec:
  sources:
    - {name: auctions, files: {path: "nexmark/auction*", follow: false}, key: id, time: date_time}
    - {name: bids, files: {path: "nexmark/bid*", follow: false}, key: auction, time: date_time}
  steps:
    - name: placed
      join: {left: bids, right: auctions, asOf: true}
    - name: closed
      from: [placed]
      where: "value.left.date_time <= value.right.expires"
      window: {size: 1d}
      update: {builtin: aggregate, args: {aggregates: "price=max(left.price), category=max(right.category)"}}
    - name: means
      from: [closed]
      key: value.category
      window: {size: 1d}
      update: {builtin: aggregate, args: {aggregates: "category=max(value.category), price=mean(value.price)"}}
  sinks:
    - {from: means, files: {path: out/q4/, format: jsonl}}
  checkpointInterval: 1s

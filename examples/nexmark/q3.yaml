# Nexmark query 3: who sells in category 10 from Oregon, Idaho or California.
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata: {name: nexmark-q3}
spec:
  sources:
    - {name: auctions, files: {path: "nexmark/auction*", follow: false}, key: seller, time: date_time}
    - {name: persons, files: {path: "nexmark/person*", follow: false}, key: id, time: date_time}
  steps:
    - {name: offered, from: [auctions], where: "value.category == 10"}
    - {name: local, from: [persons], where: "value.state in ['or', 'id', 'ca']"}
    - name: suggestions
      join: {left: offered, right: local, within: 1d}
  sinks:
    - {from: suggestions, files: {path: out/q3/, format: jsonl}}
  checkpointInterval: 1s

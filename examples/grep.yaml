# Keeps the lines that match a pattern. With no reduce there is no shuffle.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: grep
spec:
  input:
    paths: ["examples/data/books/*.txt"]
  map:
    builtin: grep
    args: {pattern: "ledger|book"}
  output: {path: out/grep/, overwrite: true}

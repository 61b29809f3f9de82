# Counts each word, with built-in functions.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: wordcount
spec:
  input:
    paths: [examples/data/books/]
  map: {builtin: words}
  combine: {builtin: sum}
  reduce: {builtin: sum}
  output: {path: out/wordcount/, overwrite: true}

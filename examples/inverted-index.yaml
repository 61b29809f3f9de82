# Lists the files that each word appears in, with Python functions.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: inverted-index
spec:
  input:
    paths: [examples/data/books/]
  map: {python: "index:words"}
  reduce: {python: "index:files"}
  output: {path: out/inverted-index/, overwrite: true}
  files:
    index.py: |
      import re

      def words(line, ctx):
          for word in re.findall(r"[^\W\d_]+", line):
              ctx.emit(word.lower(), ctx.file)

      def files(word, names, ctx):
          ctx.emit(word, sorted(set(names)))

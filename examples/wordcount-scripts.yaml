# Counts each word, with scripts that read and write lines as in Hadoop Streaming.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: wordcount-scripts
spec:
  input:
    paths: [examples/data/books/]
  map: {command: [python3, map.py]}
  combine: {command: [python3, reduce.py]}
  reduce: {command: [python3, reduce.py]}
  output: {path: out/wordcount-scripts/, overwrite: true}
  files:
    map.py: |
      import re
      import sys

      for line in sys.stdin:
          for word in re.findall(r"[^\W\d_]+", line):
              print(f"{word}\t1")
    reduce.py: |
      import sys
      from itertools import groupby

      # Lines arrive sorted, so one word's are together.
      pairs = (line.split("\t") for line in sys.stdin)
      for word, group in groupby(pairs, key=lambda pair: pair[0]):
          print(f"{word}\t{sum(int(count) for _, count in group)}")

# Sorts orders by amount, largest first. The parts, read in name order, are sorted as a whole.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: sort
spec:
  input:
    paths: [examples/data/shop/orders.tsv]  # order, customer, item, amount
  map:
    command: [awk, -F, '\t', '{ print $4 "\t" $1 "\t" $2 "\t" $3 }']
  shuffle:
    partition: range
    keyFields: [numberDesc]
  reduce: {builtin: identity}
  reducers: 3
  output: {path: out/sort/, overwrite: true}

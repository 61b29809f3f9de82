# Joins orders to their customers. A secondary sort brings each customer's own row to the
# reducer first, so that the orders stream past and are never held in memory.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: join
spec:
  input:
    paths:
      - examples/data/shop/customers.tsv  # customer, name
      - examples/data/shop/orders.tsv     # order, customer, item, amount
  map: {python: "join:by_customer"}
  shuffle:
    keyFields: [text, number]  # sort by customer, then by table
    groupFields: 1             # reduce by customer; the table leads each value
  reduce: {python: "join:name_orders"}
  output: {path: out/join/, overwrite: true}
  files:
    join.py: |
      CUSTOMERS, ORDERS = "0", "1"

      def by_customer(line, ctx):
          if ctx.file.endswith("customers.tsv"):
              customer, name = line.split("\t")
              ctx.emit((customer, CUSTOMERS), name)
          else:
              order, customer, item, amount = line.split("\t")
              ctx.emit((customer, ORDERS), f"{order}\t{item}\t{amount}")

      def name_orders(customer, values, ctx):
          name = None
          for value in values:
              table, row = value.split("\t", 1)
              if table == CUSTOMERS:
                  name = row
              elif name is None:
                  ctx.count("orders without a customer")
              else:
                  ctx.emit(name, row)

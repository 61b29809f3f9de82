# Word count with the functions in src/main.rs.
#
#   cargo build --release -p rust-job
#   slatemill run examples/rust-job/job.yaml --worker-bin target/release/rust-job
#
# On a cluster, `image` is built from the Dockerfile beside this file.
apiVersion: slatemill.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: rust-job
spec:
  image: localhost/rust-job:dev
  input:
    paths: [examples/data/books/]
  map: {rust: split}
  combine: {rust: total}
  reduce: {rust: total}
  output: {path: out/rust-job/, overwrite: true}

# A ledger per user, with the functions in src/stream.rs. It ends when it has read its files.
#
#   cargo build --release -p rust-job
#   slatemill run examples/rust-job/stream.yaml --worker-bin target/release/rust-job
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata:
  name: rust-stream
spec:
  image: localhost/rust-job:dev
  sources:
    - {name: checkins, files: {path: examples/data/checkins/, follow: false}, time: ts}
  steps:
    - {name: amounts, from: [checkins], map: {rust: by_user}}
    - {name: ledger, from: [amounts], update: {rust: ledger}}
  sinks:
    - {from: ledger, files: {path: out/rust-stream/}}

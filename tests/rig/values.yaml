# The operator and MinIO stay on node 1, so that a test can take node 2 away from the workers alone.
operator:
  nodeSelector: &node-1 {test.slatemill.dev/node: "1"}
minio:
  nodeSelector: *node-1
  persistence: {enabled: true}
worker:
  env:
    - {name: AWS_EC2_METADATA_DISABLED, value: "true"}

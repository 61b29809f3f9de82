# Reads check-ins from one Kafka topic, and writes each venue's running total to another.
#
# With a broker at localhost:9092 that has the topics `checkins` and `takings`:
#
#   slatemill run examples/kafka.yaml
#   python3 examples/events.py checkins | kcat -P -b localhost:9092 -t checkins
#   kcat -C -b localhost:9092 -t takings -K ' '
#
# docs/kafka.md shows how to add TLS and SASL.
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata:
  name: takings
spec:
  sources:
    - name: checkins
      kafka: {brokers: ["localhost:9092"], topic: checkins, startFrom: earliest}
      key: venue
  steps:
    - {name: takings, from: [checkins], update: {builtin: sum, args: {field: amount}}}
  sinks:
    # After a crash some totals are written again. The last one for a venue is the one that counts.
    - from: takings
      kafka: {brokers: ["localhost:9092"], topic: takings}
  onError: deadLetter

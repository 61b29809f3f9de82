# Writes an alert to out/silent-devices/ when a device has sent nothing for five minutes. Each reading moves
# the device's timer on. To see an alert sooner, lower `seconds`.
#
#   slatemill run examples/silent-devices.yaml --listen 127.0.0.1:8080
#   curl -d '{"device": "pump-1", "celsius": 41.5}' localhost:8080/v1/sources/readings
#   curl localhost:8080/v1/slates/watch
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata:
  name: silent-devices
spec:
  sources:
    # With no `time`, an event's time is when it arrived.
    - {name: history, files: {path: examples/data/readings/}, key: device}
    - {name: readings, http: {}, key: device}
  steps:
    - name: watch
      from: [history, readings]
      update: {python: "app:watch", args: {seconds: 300}}
      outputs: [alerts]
  sinks:
    - {from: watch.alerts, files: {path: out/silent-devices/}}
  onError: deadLetter
  files:
    app.py: |
      def watch(event, slate, ctx):
          if event.timer:
              ctx.emit(event.key, slate, to="alerts")
              return ctx.DELETE
          ctx.timer(event.time + 1000 * ctx.args["seconds"])
          return {"lastSeen": event.time, "lastReading": event.value}

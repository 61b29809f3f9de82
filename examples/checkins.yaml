# Counts check-ins per retailer, from a folder of files and from HTTP posts.
#
#   slatemill run examples/checkins.yaml --listen 127.0.0.1:8080
#
# or on a cluster:
#
#   kubectl apply -f examples/checkins.yaml
#   kubectl wait --for=condition=Ready sj/checkins
#   kubectl port-forward "$(kubectl get pods -l slatemill.dev/job=checkins -o name | head -1)" 8080
#
# and then:
#
#   curl -d '{"user": "ada", "venue": "Millmart Express"}' localhost:8080/v1/sources/checkins
#   curl localhost:8080/v1/slates/visits/Millmart
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata:
  name: checkins
spec:
  sources:
    - {name: history, files: {path: examples/data/checkins/}}
    - {name: checkins, http: {}}
  steps:
    - {name: retailers, from: [history, checkins], map: {python: "app:by_retailer"}}
    - {name: visits, from: [retailers], update: {builtin: count}}
  onError: deadLetter
  files:
    app.py: |
      import re

      RETAILERS = {"Flint & Co": r"flint (&|and) co", "Millmart": r"mill ?mart"}

      def by_retailer(event, ctx):
          for retailer, pattern in RETAILERS.items():
              if re.search(pattern, event.value["venue"], re.IGNORECASE):
                  ctx.emit(retailer, event.value)

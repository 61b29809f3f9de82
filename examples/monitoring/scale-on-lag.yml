# Scales the stream of ../checkins.yaml on its lag. It needs KEDA, and a Prometheus that scrapes the operator.
#
# Leave `workers` out of the job's file, or each `kubectl apply` will set it back.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: checkins
spec:
  scaleTargetRef: {apiVersion: slatemill.dev/v1alpha1, kind: StreamJob, name: checkins}
  # Workers measure the lag, so one has to stay.
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change costs a checkpoint and a short pause, so changes are kept few.
      behavior:
        scaleUp: {stabilizationWindowSeconds: 60}
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # For a Kafka source, use slatemill_stream_lag_events.
        query: max(avg_over_time(slatemill_stream_lag_bytes{job_namespace="default", job_name="checkins"}[2m]))
        # A worker for each 256 MiB of lag.
        threshold: "268435456"

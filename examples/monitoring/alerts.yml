# Prometheus alerting rules. Name this file under `rule_files`, or make it the `spec` of a PrometheusRule.
#
# `max by` drops the labels of the operator's pod, so that a change of leader does not restart an alert.
groups:
  - name: slatemill
    rules:
      - alert: SlatemillHasNoLeader
        expr: absent(slatemill_operator_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Slatemill operator leads, so no task or checkpoint can commit.

      - alert: SlatemillJobFailed
        expr: max by (job_namespace, job_name, kind) (slatemill_job_phase{phase="Failed"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has failed. See `slatemill logs {{ $labels.job_name }} -n {{ $labels.job_namespace }}`."

      - alert: SlatemillJobStalled
        expr: max by (job_namespace, job_name, kind) (slatemill_job_stalled) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} is stalled. See `slatemill status {{ $labels.job_name }} -n {{ $labels.job_namespace }}`."

      # A stream that works through a backlog is behind too, but its lag shrinks.
      - alert: SlatemillStreamFallingBehind
        expr: |
          max by (job_namespace, job_name) (slatemill_stream_lag_bytes > 1e9 or slatemill_stream_lag_events > 1e6)
          and
          max by (job_namespace, job_name) (
            deriv(slatemill_stream_lag_bytes[10m]) > 0 or deriv(slatemill_stream_lag_events[10m]) > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} is far behind its sources, and the lag grows."

      - alert: SlatemillStreamRestarting
        expr: sum by (job_namespace, job_name) (increase(slatemill_stream_epochs_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} keeps starting new epochs. See its Events."

      - alert: SlatemillDeadLetters
        expr: sum by (job_namespace, job_name) (increase(slatemill_stream_dead_letters_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_name }} is setting events aside."

      - alert: SlatemillStoreFailing
        expr: max by (job_namespace, job_name) (slatemill_worker_store_failing) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.job_name }} cannot reach the store."

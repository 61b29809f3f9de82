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

      # A batch job's count appears all at once, so this holds for an hour after the job has finished.
      - alert: SlatemillBatchDeadLetters
        expr: |
          max by (job_namespace, job_name) (
            slatemill_batch_dead_letters > 0 and time() - slatemill_job_completion_time_seconds < 3600
          )
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_name }} has set records aside, under _dead-letters/ in its first output."

      # The job succeeds all the same, though its result may not have converged.
      - alert: SlatemillRoundsUsedUp
        expr: |
          max by (job_namespace, job_name) (
            slatemill_batch_round == slatemill_batch_round_limit and time() - slatemill_job_completion_time_seconds < 3600
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has run all the rounds of `repeat.max`, so `until` may never have held."

      # A first run has nothing to reuse. Any later one has lost its cache, or has something in its `env` that always changes.
      - alert: SlatemillNothingReused
        expr: |
          sum by (job_namespace, job_name) (slatemill_batch_tasks_reused) == 0
          and on (job_namespace, job_name) slatemill_batch_reuse == 1
          and on (job_namespace, job_name) time() - slatemill_job_completion_time_seconds < 3600
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_name }} has reused no task. `slatemill run --explain` says why one would run."

      - alert: SlatemillSavepointKept
        expr: max by (job_namespace, job_name) (slatemill_stream_savepoints) > 0
        for: 7d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_name }} has had savepoints for a week. They take room in the store, and prevent a purge."

      # No window closes meanwhile. A job with no events to hold is only idle.
      - alert: SlatemillWatermarkStuck
        expr: |
          max by (job_namespace, job_name, input) (slatemill_stream_input_holds_back == 1)
          and on (job_namespace, job_name) slatemill_stream_held_events > 0
          and on (job_namespace, job_name) slatemill_stream_ready == 1
          unless on (job_namespace, job_name, input) changes(slatemill_stream_input_watermark_seconds[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The input {{ $labels.input }} holds back the watermark of {{ $labels.job_name }}. See `eventTime.idleTimeout`."

      - alert: SlatemillLateEvents
        expr: sum by (job_namespace, job_name) (increase(slatemill_stream_late_events_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Events reach {{ $labels.job_name }} after its watermark. See `eventTime.maxDelay`."

      - alert: SlatemillAutoscalerLimited
        expr: max by (job_namespace, job_name) (slatemill_stream_autoscale_limited) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} is behind and does not grow. `status.autoscale.limit` says why."

      - alert: SlatemillScheduleFailed
        expr: max by (job_namespace, schedule) (slatemill_schedule_last_failed) == 1
        labels: {severity: warning}
        annotations:
          summary: "The last job of the schedule {{ $labels.schedule }} has failed."

      - alert: SlatemillScheduleBlocked
        expr: max by (job_namespace, schedule) (slatemill_schedule_blocked) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The schedule {{ $labels.schedule }} cannot make a job. See `kubectl get smrj -n {{ $labels.job_namespace }}`."

      # 100 writes and lists a second cost $43 a day at S3's list price.
      - alert: SlatemillManyStoreRequests
        expr: |
          max by (job_namespace, job_name) (
            deriv(slatemill_job_store_writes[10m]) + deriv(slatemill_job_store_lists[10m])
          ) > 100
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_name }} has made over 100 writes and lists a second for an hour."

      - alert: SlatemillStoreFailing
        expr: max by (job_namespace, job_name) (slatemill_worker_store_failing) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.job_name }} cannot reach the store."

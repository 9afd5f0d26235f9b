# Alerts on the /metrics of `callstep serve`, scraped as the job "callstep". See docs/alerting.md.
# Every server gives the same figures, so each rule takes their max.
groups:
  - name: callstep-pipelines
    rules:
      # Put your own daily pipelines in the pattern. One that has never succeeded counts from the
      # moment it was stored.
      - alert: CallstepPipelineHasNotSucceeded
        expr: max by (pipeline) (callstep_pipeline_without_success_seconds{pipeline=~"nightly.*"}) > 26 * 3600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has not succeeded in {{ $value | humanizeDuration }}."

      - alert: CallstepScheduleIsFailing
        expr: max by (pipeline, schedule) (callstep_schedule_failing) > 0
        labels: {severity: critical}
        annotations:
          summary: "Schedule {{ $labels.schedule }} could not start {{ $labels.pipeline }}. `callstep schedule list` says why."

      - alert: CallstepStepHasWaitedThreeDays
        expr: max(callstep_oldest_waiting_step_seconds) > 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: A step has waited three days for its reply. See `callstep list --waiting`.

  - name: callstep-installation
    rules:
      - alert: CallstepIsDown
        expr: absent(up{job="callstep"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server answers, or the store is down. No other Callstep alert can fire.

      - alert: CallstepHasNoWorker
        expr: max(callstep_workers{state="working"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is making progress, so nothing moves and no event is sent.

      - alert: CallstepRepliesAreNotRead
        expr: max(callstep_reply_queue_unread_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The workers are behind with the reply queue, or cut off from it.

      - alert: CallstepOutboxNeverEmpties
        expr: max(callstep_outbox_depth) > 100
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Requests are piling up. `callstep doctor` names a queue that is out of reach.

      - alert: CallstepHasNewDeadLetters
        expr: max(delta(callstep_dead_letters[15m])) > 0 or max(delta(callstep_dead_letters_dropped[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A reply could not be used. See `callstep dead-letters`.

      - alert: CallstepExecutionIsSetAside
        expr: max(callstep_executions_set_aside) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker can go on with an execution. `callstep doctor` says which, and why.

      - alert: CallstepEventReceiverIsFailing
        expr: max by (receiver) (callstep_oldest_waiting_event_seconds) > 600
        labels: {severity: critical}
        annotations:
          summary: "An event has waited ten minutes for {{ $labels.receiver }}. `callstep doctor` says why."

      - alert: CallstepEventsWereDropped
        expr: max by (receiver) (increase(callstep_events_dropped_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} has lost events that it did not take in time."

groups:
  - name: mlmc-stream
    rules:
      # Averaged, because each update makes a job gather its evidence again.
      - alert: MlmcCouplingLost
        expr: avg_over_time(mlmc_finding{code=~"uncoupled|not_telescoping"}[5m]) > 0.5 and mlmc_finding
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The levels of job {{ $labels.run }} are {{ $labels.code }}. Run mlmc-stream diagnose."

      # Not the plan's age: the plan of an idle job is old, and still right.
      - alert: MlmcStalePlan
        expr: mlmc_plan_lag_seconds > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.run }} has data with no plan, or only a degraded one."

      - alert: MlmcMissedDeadline
        expr: increase(mlmc_missed_deadlines_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.run }} missed a deadline in the last 10 minutes."

      # A batch that kills its worker is tried again before its job fails: that burst is no loop.
      - alert: MlmcWorkerCrashLoop
        expr: increase(mlmc_worker_restarts_total[10m]) > 10 and increase(mlmc_worker_restarts_total[2m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Workers keep dying. Look for a crashing model, a timeout or a lack of memory."

      - alert: MlmcJobFailed
        expr: mlmc_job_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.run }} has failed. mlmc-stream jobs list says why."

      - alert: MlmcStateNotSaved
        expr: mlmc_job_unsaved == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.run }} cannot be saved. Free some space on the state's disk."

      - alert: MlmcServiceDown
        expr: up{job="mlmc-stream"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape the service. Check that it runs, and the token."

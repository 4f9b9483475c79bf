# promtool test rules alerts.test.yml. Each series has one value a minute.
rule_files:
  - alerts.yml

tests:
  - name: a lasting fault of the coupling fires, until its job is removed
    interval: 1m
    input_series:
      - {series: 'mlmc_finding{run="lost",code="uncoupled"}', values: 1x4 0 1x4 stale}
      - {series: 'mlmc_finding{run="offset",code="not_telescoping"}', values: 1x9 0x9}
      - {series: 'mlmc_finding{run="blip",code="uncoupled"}', values: 0x4 1 0x14}
      - {series: 'mlmc_finding{run="wild",code="heavy_tails"}', values: 1x19}
    alert_rule_test:
      - {alertname: MlmcCouplingLost, eval_time: 1m}
      - alertname: MlmcCouplingLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, run: lost, code: uncoupled}
            exp_annotations:
              summary: The levels of job lost are uncoupled. Run mlmc-stream diagnose.
          - &offset
            exp_labels: {severity: critical, run: offset, code: not_telescoping}
            exp_annotations:
              summary: The levels of job offset are not_telescoping. Run mlmc-stream diagnose.
      - {alertname: MlmcCouplingLost, eval_time: 11m, exp_alerts: [*offset]}
      - {alertname: MlmcCouplingLost, eval_time: 15m}

  - name: a job that is behind is stale, and an idle one is not
    interval: 1m
    input_series:
      - {series: 'mlmc_plan_lag_seconds{run="behind"}', values: 0+60x5 0}
      - {series: 'mlmc_plan_lag_seconds{run="idle"}', values: 0x6}
      - {series: 'mlmc_plan_age_seconds{run="idle"}', values: 86400+60x6}
    alert_rule_test:
      - {alertname: MlmcStalePlan, eval_time: 3m}
      - alertname: MlmcStalePlan
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, run: behind}
            exp_annotations:
              summary: Job behind has data with no plan, or only a degraded one.
      - {alertname: MlmcStalePlan, eval_time: 6m}

  - name: one missed deadline fires for ten minutes, and a restart does not
    interval: 1m
    input_series:
      - {series: 'mlmc_missed_deadlines_total{run="late"}', values: 0x2 1x15}
      - {series: 'mlmc_missed_deadlines_total{run="restarted"}', values: 7x2 0x15}
    alert_rule_test:
      - {alertname: MlmcMissedDeadline, eval_time: 2m}
      - alertname: MlmcMissedDeadline
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, run: late}
            exp_annotations:
              summary: Job late missed a deadline in the last 10 minutes.
      - {alertname: MlmcMissedDeadline, eval_time: 14m}

  - name: workers that keep dying are a loop, and one burst is not
    interval: 1m
    input_series:
      - {series: 'mlmc_worker_restarts_total{instance="loop"}', values: 0+2x12 24x5}
      - {series: 'mlmc_worker_restarts_total{instance="burst"}', values: 0x7 16x10}
    alert_rule_test:
      - {alertname: MlmcWorkerCrashLoop, eval_time: 4m}
      - alertname: MlmcWorkerCrashLoop
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: loop}
            exp_annotations:
              summary: Workers keep dying. Look for a crashing model, a timeout or a lack of memory.
      - {alertname: MlmcWorkerCrashLoop, eval_time: 15m}

  - name: a failed job, a full disk and a dead service fire after a minute
    interval: 1m
    input_series:
      - {series: 'mlmc_job_state{run="bad",state="failed"}', values: 0 1 1}
      - {series: 'mlmc_job_state{run="good",state="idle"}', values: 1 1 1}
      - {series: 'mlmc_job_unsaved{run="good"}', values: 0 1 1}
      - {series: 'up{job="mlmc-stream"}', values: 1 0 0}
      - {series: 'up{job="another"}', values: 0 0 0}
    alert_rule_test:
      - {alertname: MlmcJobFailed, eval_time: 1m}
      - alertname: MlmcJobFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, run: bad, state: failed}
            exp_annotations:
              summary: Job bad has failed. mlmc-stream jobs list says why.
      - {alertname: MlmcStateNotSaved, eval_time: 1m}
      - alertname: MlmcStateNotSaved
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, run: good}
            exp_annotations:
              summary: Job good cannot be saved. Free some space on the state's disk.
      - {alertname: MlmcServiceDown, eval_time: 1m}
      - alertname: MlmcServiceDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: mlmc-stream}
            exp_annotations:
              summary: Prometheus cannot scrape the service. Check that it runs, and the token.

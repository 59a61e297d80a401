# promtool test rules tests/infra/alert_cases.yml
rule_files: [../../infra/monitoring/alerts.yml]
tests:
  - name: both jobs stop
    interval: 1m
    input_series:
      - {series: 'runreel_open_runs', values: 0x10 stale}
      - {series: 'runreel_stored_runs_total', values: 0x10 stale}
    alert_rule_test:
      - {alertname: RunreelStreamDown, eval_time: 12m}
      - {alertname: RunreelSinkDown, eval_time: 12m}
      - alertname: RunreelStreamDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No stream job is running, so no run is flagged or stored.
              description: Events wait in Kafka until its retention ends. Read the job's log.
      - alertname: RunreelSinkDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No sink is running, so no run is stored.
              description: Runs wait in Kafka until its retention ends. Read the sink's log.

  - name: lag adds up over partitions, and must last
    interval: 1m
    input_series:
      - {series: 'runreel_stream_lag_messages{partition="0"}', values: 6000x20}
      - {series: 'runreel_stream_lag_messages{partition="1"}', values: 6000x20}
      - {series: 'runreel_sink_lag_messages{partition="0"}', values: 6000x20}
      - {series: 'runreel_sink_lag_messages{partition="1"}', values: 6000x20}
    alert_rule_test:
      - {alertname: RunreelStreamBehind, eval_time: 10m}
      - {alertname: RunreelSinkBehind, eval_time: 10m}
      - alertname: RunreelStreamBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The stream job is 12000 messages behind.
              description: If that is not falling, add workers, up to one a partition.
      - alertname: RunreelSinkBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The sink is 12000 messages behind.
              description: Look at the commit time, and run `runreel doctor`.

  - name: faults matter once nothing succeeds between them
    interval: 1m
    input_series:
      - {series: 'runreel_sink_rewinds_total', values: 0+5x80}
      - {series: 'runreel_commit_seconds_count', values: 0+1x30 30x50}
      - {series: 'runreel_maintenance_passes_total{outcome="failed"}', values: 0+1x80}
      - {series: 'runreel_maintenance_passes_total{outcome="ok"}', values: 0+1x30 30x50}
    alert_rule_test:
      - {alertname: RunreelSinkFailing, eval_time: 30m}
      - {alertname: RunreelMaintenanceFailing, eval_time: 50m}
      - alertname: RunreelSinkFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The sink keeps trying and commits nothing.
              description: Its log names the cause, usually the catalog or the storage.
      - alertname: RunreelMaintenanceFailing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No pass of maintenance has succeeded in 30 minutes.
              description: The tables slow down and retention stops. Run `runreel maintain` to see why.

  - name: commits become slow
    interval: 1m
    input_series:
      - {series: 'runreel_commit_seconds_bucket{le="10"}', values: 0+1x30 30x40}
      - {series: 'runreel_commit_seconds_bucket{le="30"}', values: 0+1x70}
      - {series: 'runreel_commit_seconds_bucket{le="+Inf"}', values: 0+1x70}
    alert_rule_test:
      - {alertname: RunreelCommitsSlow, eval_time: 30m}
      - alertname: RunreelCommitsSlow
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One commit in twenty takes over 10 s.
              description: Run `runreel doctor`, which counts small files.

  - name: the first loss is seen, and a later one, and the alert ends between them
    interval: 1m
    input_series:
      - {series: 'runreel_dead_letters_total{topic="runreel.events"}', values: _x20 1x30 2x10}
      - {series: 'runreel_dropped_total{service="shop",what="events"}', values: _x20 1x30 2x10}
    alert_rule_test:
      - alertname: RunreelDeadLetters
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, topic: runreel.events}
            exp_annotations:
              summary: Messages of runreel.events could not be read.
              description: '`runreel dead` gives each cause.'
      - alertname: RunreelAgentsDropping
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, what: events}
            exp_annotations:
              summary: Agents of shop dropped events.
              description: Those runs may not replay. Run `runreel doctor` where the agents run.
      - {alertname: RunreelDeadLetters, eval_time: 45m}
      - {alertname: RunreelAgentsDropping, eval_time: 45m}
      - alertname: RunreelDeadLetters
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, topic: runreel.events}
            exp_annotations:
              summary: Messages of runreel.events could not be read.
              description: '`runreel dead` gives each cause.'
      - alertname: RunreelAgentsDropping
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, what: events}
            exp_annotations:
              summary: Agents of shop dropped events.
              description: Those runs may not replay. Run `runreel doctor` where the agents run.

  - name: a worker loses touch for longer than a rebalance
    interval: 1m
    input_series:
      - {series: runreel_ready, values: 1x10 0x10}
    alert_rule_test:
      - {alertname: RunreelNotReady, eval_time: 13m}
      - alertname: RunreelNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A worker is out of touch with Kafka, its group or the tables.
              description: Its /readyz gives the reason.

  - name: a gap stands until it is accepted
    interval: 1m
    input_series:
      - {series: runreel_gaps, values: 0x10 1x60 0x10}
    alert_rule_test:
      - {alertname: RunreelGap, eval_time: 5m}
      - alertname: RunreelGap
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Messages were deleted from Kafka before the jobs had them.
              description: '`runreel gaps` lists them, and `--accept` ends this alert.'
      - {alertname: RunreelGap, eval_time: 75m}

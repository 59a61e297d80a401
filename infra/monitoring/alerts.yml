# No rule depends on the name of a scrape job, so they serve any Prometheus with one pipeline.
groups:
  - name: runreel
    rules:
      - alert: RunreelStreamDown
        expr: absent(runreel_open_runs)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No stream job is running, so no run is flagged or stored.
          description: Events wait in Kafka until its retention ends. Read the job's log.

      - alert: RunreelSinkDown
        expr: absent(runreel_stored_runs_total)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No sink is running, so no run is stored.
          description: Runs wait in Kafka until its retention ends. Read the sink's log.

      # Lag cannot be read while Kafka is down, so the two rules after this one stay quiet then.
      - alert: RunreelNotReady
        expr: runreel_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker is out of touch with Kafka, its group or the tables.
          description: Its /readyz gives the reason.

      - alert: RunreelStreamBehind
        expr: sum(runreel_stream_lag_messages) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The stream job is {{ $value }} messages behind.
          description: If that is not falling, add workers, up to one a partition.

      - alert: RunreelSinkBehind
        expr: sum(runreel_sink_lag_messages) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The sink is {{ $value }} messages behind.
          description: Look at the commit time, and run `runreel doctor`.

      - alert: RunreelSinkFailing
        expr: >-
          sum(increase(runreel_sink_rewinds_total[5m])) > 0
          unless sum(increase(runreel_commit_seconds_count[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The sink keeps trying and commits nothing.
          description: Its log names the cause, usually the catalog or the storage.

      - alert: RunreelCommitsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(runreel_commit_seconds_bucket[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One commit in twenty takes over 10 s.
          description: Run `runreel doctor`, which counts small files.

      - alert: RunreelMaintenanceFailing
        expr: >-
          sum(increase(runreel_maintenance_passes_total{outcome="failed"}[30m])) > 0
          unless sum(increase(runreel_maintenance_passes_total{outcome="ok"}[30m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No pass of maintenance has succeeded in 30 minutes.
          description: The tables slow down and retention stops. Run `runreel maintain` to see why.

      # A labelled counter appears with its first count, which increase() does not see. The
      # second half of these two rules finds a series that is new.
      - alert: RunreelDeadLetters
        expr: >-
          sum by (topic) (
            increase(runreel_dead_letters_total[15m]) > 0
            or (runreel_dead_letters_total > 0 unless runreel_dead_letters_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Messages of {{ $labels.topic }} could not be read.
          description: "`runreel dead` gives each cause."

      - alert: RunreelAgentsDropping
        expr: >-
          sum by (service, what) (
            increase(runreel_dropped_total[15m]) > 0
            or (runreel_dropped_total > 0 unless runreel_dropped_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Agents of {{ $labels.service }} dropped {{ $labels.what }}.
          description: Those runs may not replay. Run `runreel doctor` where the agents run.

      - alert: RunreelGap
        expr: max(runreel_gaps) > 0
        labels: {severity: critical}
        annotations:
          summary: Messages were deleted from Kafka before the jobs had them.
          description: "`runreel gaps` lists them, and `--accept` ends this alert."

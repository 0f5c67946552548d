groups:
  - name: sar-guard-rates
    rules:
      - record: guard:sar_guard_verdicts:rate5m
        expr: sum by (guard) (rate(sar_guard_verdicts_total[5m]))
      # A series appears with its first verdict, so a status that has not come up yet is made 0.
      - record: guard:sar_guard_failed:ratio5m
        expr: >-
          (sum by (guard) (rate(sar_guard_verdicts_total{status="failed"}[5m])) or 0 * guard:sar_guard_verdicts:rate5m)
          / guard:sar_guard_verdicts:rate5m
      - record: guard:sar_guard_uncertain:ratio5m
        expr: >-
          (sum by (guard) (rate(sar_guard_verdicts_total{status="uncertain"}[5m])) or 0 * guard:sar_guard_verdicts:rate5m)
          / guard:sar_guard_verdicts:rate5m
      - record: guard:sar_guard_latency_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (guard, le) (rate(sar_guard_latency_seconds_bucket{step="total"}[5m])))

  # The limits are places to start. Set them from your profile and your latency budget.
  - name: sar-guard-alerts
    rules:
      - alert: SarGuardScoringFails
        expr: guard:sar_guard_failed:ratio5m > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of answers cannot be scored, and a guard that blocks withholds them."
      - alert: SarGuardDrift
        expr: max by (guard) (sar_guard_drift) > 0
        labels: {severity: warning}
        annotations:
          summary: Confidence differs from the profile's, so its promise may not hold. Label a new sample.
      - alert: SarGuardMostlyUncertain
        expr: guard:sar_guard_uncertain:ratio5m > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of answers are below the threshold."
      - alert: SarGuardSlow
        expr: guard:sar_guard_latency_seconds:p95_5m > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in twenty spends over {{ $value | humanizeDuration }} in the guard."
      - alert: SarGuardDropsRecords
        expr: sum by (queue) (increase(sar_guard_dropped_records_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} loses records, so the log may no longer be a random sample."

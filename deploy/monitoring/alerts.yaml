# An engine serves without its daemon, only more slowly, so none of these need wake anyone.
groups:
  - name: draftd
    rules:
      - alert: DraftdDown
        expr: up{job="draftd"} == 0 or draftd_serving == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not serving, and its engines have no drafts."
      - alert: DraftdMetricsAbsent
        expr: absent(draftd_serving)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No daemon's metrics are being scraped, so the other alerts cannot fire."
      - alert: DraftdSlowSteps
        expr: histogram_quantile(0.99, rate(draftd_step_seconds_bucket[5m])) > 0.005
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Steps on {{ $labels.instance }} miss the clients' default deadline."
      - alert: DraftdAtALimit
        expr: rate(draftd_refusals_total{code="RESOURCE_EXHAUSTED"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is refusing {{ $labels.what }}. Its log names the limit."
      - alert: DraftdEvictingForMemory
        expr: rate(draftd_evicted_tokens_total{cause=~"memory|refused"}[15m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Corpora on {{ $labels.instance }} are losing published text for lack of room."
      - alert: DraftdSnapshotErrors
        # The second half sees files that were set aside before the first scrape.
        expr: |
          increase(draftd_snapshot_errors_total[15m]) > 0
          or (draftd_snapshot_errors_total > 0 unless draftd_snapshot_errors_total offset 15m > 0)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not save or restore a corpus."
      - alert: DraftdBrokerDown
        expr: draftd_broker{state="down"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its broker, and is learning alone."
      - alert: DraftdBrokerLag
        expr: draftd_broker_lag_seconds > 60 and ignoring (state) draftd_broker{state="up"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not keeping up with its broker."
      - alert: DraftdBrokerTextGivenUp
        expr: |
          rate(draftd_broker_tokens_total{fate=~"unsent|missed"}[15m]) > 0
          or rate(draftd_broker_bad_messages_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some text has not gone between {{ $labels.instance }} and the other daemons."
      - alert: DraftdFewTokensAccepted
        expr: |
          sum by (instance) (rate(draftd_accepted_tokens_total[15m]))
            / sum by (instance) (rate(draftd_drafts_total[15m]) > 10) < 0.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Drafts from {{ $labels.instance }} may cost more than they save."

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
        expr: rate(draftd_evicted_tokens_total{cause="memory"}[15m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Corpora on {{ $labels.instance }} are losing text for lack of memory."
      - alert: DraftdSnapshotErrors
        # The second half sees files that were set aside before the first scrape.
        expr: |
          increase(draftd_snapshot_errors_total[15m]) > 0
          or (draftd_snapshot_errors_total > 0 unless draftd_snapshot_errors_total offset 15m > 0)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not save or restore a corpus."
      - alert: DraftdFewTokensAccepted
        expr: |
          sum by (instance) (rate(draftd_accepted_tokens_total[15m]))
            / sum by (instance) (rate(draftd_drafts_total[15m]) > 10) < 0.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Drafts from {{ $labels.instance }} may cost more than they save."

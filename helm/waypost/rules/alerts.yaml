# Alert rules for Prometheus. They work as they are, and the chart adapts them to its release.
# They expect two jobs: "waypost" scrapes /metrics on each member, and "waypost-v1" scrapes /v1/metrics.
groups:
  - name: waypost
    rules:
      - alert: WaypostNoQuorum
        expr: max by (namespace, service, job) (waypost_ready{job="waypost"}) == 0 or absent(waypost_ready{job="waypost"})
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No member is ready, so only local reads work. Run `waypost status --check`.
      - alert: WaypostDigestMismatch
        expr: waypost_digest_mismatch{job="waypost"} == 1
        labels: {severity: critical}
        annotations:
          summary: The sections of {{ $labels.instance }} differ from another member's.
      - alert: WaypostStalled
        expr: waypost_stalled{job="waypost"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The disk or the apply loop of {{ $labels.instance }} has stalled. Its /healthz says which.
      - alert: WaypostSlowDisk
        expr: rate(waypost_fsync_seconds_sum{job="waypost"}[2m]) / rate(waypost_fsync_seconds_count{job="waypost"}[2m]) > 0.1
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }} on average.
      - alert: WaypostMemberDown
        expr: sum by (namespace, service, job) (waypost_ready{job="waypost"}) < max by (namespace, service, job) (waypost_voters{job="waypost"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some members are not ready. Run `waypost status --check`.
      - alert: WaypostReloadFailed
        expr: waypost_reload_failed{job="waypost"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A secret or certificate of {{ $labels.instance }} is bad. If it restarts now, it will not start.
      - alert: WaypostQuotaNearlyFull
        expr: max by (namespace, service, job) (waypost_used_bytes{job="waypost"} / waypost_quota_bytes{job="waypost"}) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The sections take over 85% of the quota. Run `waypost usage`.
      - alert: WaypostFrequentElections
        expr: max by (namespace, service, job) (changes(waypost_term{job="waypost"}[15m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The group keeps changing its leader. Look for slow disks or starved CPUs.
      - alert: WaypostTokenExpiring
        expr: max by (namespace, service, job) (waypost_tokens_expiring{job="waypost"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A token expires within a week. Run `waypost token list`.
      - alert: WaypostServiceEmpty
        expr: max by (namespace, job, service) (waypost_service_endpoints{job="waypost-v1",state="healthy"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: The service {{ $labels.service }} has no healthy endpoint. Run `waypost trouble`.
      - alert: WaypostNoMaster
        expr: max by (namespace, job, cluster, replicaset) (waypost_replicaset_has_master{job="waypost-v1"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: The replicaset {{ $labels.replicaset }} of {{ $labels.cluster }} has no master. Run `waypost trouble`.
      - alert: WaypostServicesUnmonitored
        expr: max by (namespace, job) (up{job="waypost-v1"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No member answers /v1/metrics, so empty services and missing masters go unnoticed. Check the group's quorum, and the scraper's token.

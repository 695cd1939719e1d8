# Unit tests of the alert rules, for `promtool test rules`. A check with no exp_alerts expects none.
rule_files: [../../helm/waypost/rules/alerts.yaml]
evaluation_interval: 15s
tests:
  # One ready member is enough. The alert fires when none is, and also when none can be scraped.
  - interval: 15s
    input_series:
      - series: 'waypost_ready{job="waypost",instance="n1"}'
        values: '1x8 0x8 1x8 stale'
      - series: 'waypost_ready{job="waypost",instance="n2"}'
        values: '0x26 stale'
    alert_rule_test:
      - {eval_time: 2m, alertname: WaypostNoQuorum}
      - eval_time: 3m
        alertname: WaypostNoQuorum
        exp_alerts:
          - exp_labels: {severity: critical, job: waypost}
            exp_annotations:
              summary: No member is ready, so only local reads work. Run `waypost status --check`.
      - {eval_time: 5m, alertname: WaypostNoQuorum}
      - eval_time: 8m
        alertname: WaypostNoQuorum
        exp_alerts:
          - exp_labels: {severity: critical, job: waypost}
            exp_annotations:
              summary: No member is ready, so only local reads work. Run `waypost status --check`.
  # Syncs of 2 ms, then of 200 ms, and then none at all.
  - interval: 15s
    input_series:
      - series: 'waypost_fsync_seconds_count{job="waypost",instance="n1"}'
        values: '0+100x40 4000x20'
      - series: 'waypost_fsync_seconds_sum{job="waypost",instance="n1"}'
        values: '0+0.2x20 24+20x19 404x20'
    alert_rule_test:
      - {eval_time: 5m, alertname: WaypostSlowDisk}
      - eval_time: 9m
        alertname: WaypostSlowDisk
        exp_alerts:
          - exp_labels: {severity: warning, job: waypost, instance: n1}
            exp_annotations:
              summary: Syncs on n1 take 200ms on average.
      - {eval_time: 14m, alertname: WaypostSlowDisk}
  # A member's own faults.
  - interval: 15s
    input_series:
      - series: 'waypost_digest_mismatch{job="waypost",instance="n1"}'
        values: '0x4 1x20'
      - series: 'waypost_stalled{job="waypost",instance="n1"}'
        values: '0x4 1x20'
      - series: 'waypost_reload_failed{job="waypost",instance="n1"}'
        values: '0x4 1x20'
    alert_rule_test:
      - {eval_time: 1m, alertname: WaypostDigestMismatch}
      - {eval_time: 1m, alertname: WaypostStalled}
      - {eval_time: 1m, alertname: WaypostReloadFailed}
      - eval_time: 4m
        alertname: WaypostDigestMismatch
        exp_alerts:
          - exp_labels: {severity: critical, job: waypost, instance: n1}
            exp_annotations:
              summary: The sections of n1 differ from another member's.
      - eval_time: 4m
        alertname: WaypostStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: waypost, instance: n1}
            exp_annotations:
              summary: The disk or the apply loop of n1 has stalled. Its /healthz says which.
      - eval_time: 4m
        alertname: WaypostReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: waypost, instance: n1}
            exp_annotations:
              summary: A secret or certificate of n1 is bad. If it restarts now, it will not start.
  # A restart is no cause for an alert, and a lasting loss is.
  - interval: 15s
    input_series:
      - series: 'waypost_voters{job="waypost",instance="n1"}'
        values: '2x80'
      - series: 'waypost_ready{job="waypost",instance="n1"}'
        values: '1x80'
      - series: 'waypost_ready{job="waypost",instance="n2"}'
        values: '0x8 1x8 0x62'
    alert_rule_test:
      - {eval_time: 11m, alertname: WaypostMemberDown}
      - eval_time: 16m
        alertname: WaypostMemberDown
        exp_alerts:
          - exp_labels: {severity: warning, job: waypost}
            exp_annotations:
              summary: Some members are not ready. Run `waypost status --check`.
  # The quota, elections and tokens.
  - interval: 15s
    input_series:
      - series: 'waypost_quota_bytes{job="waypost",instance="n1"}'
        values: '100x400'
      - series: 'waypost_used_bytes{job="waypost",instance="n1"}'
        values: '85x60 86x340'
      - series: 'waypost_term{job="waypost",instance="n1"}'
        values: '1x60 2+1x340'
      - series: 'waypost_tokens_expiring{job="waypost",instance="n1"}'
        values: '0x60 1x340'
    alert_rule_test:
      - {eval_time: 14m, alertname: WaypostQuotaNearlyFull}
      - {eval_time: 14m, alertname: WaypostFrequentElections}
      - {eval_time: 14m, alertname: WaypostTokenExpiring}
      - eval_time: 30m
        alertname: WaypostQuotaNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, job: waypost}
            exp_annotations:
              summary: The sections take over 85% of the quota. Run `waypost usage`.
      - eval_time: 30m
        alertname: WaypostFrequentElections
        exp_alerts:
          - exp_labels: {severity: warning, job: waypost}
            exp_annotations:
              summary: The group keeps changing its leader. Look for slow disks or starved CPUs.
      - eval_time: 80m
        alertname: WaypostTokenExpiring
        exp_alerts:
          - exp_labels: {severity: warning, job: waypost}
            exp_annotations:
              summary: A token expires within a week. Run `waypost token list`.
  # Each member reports the same service and replicaset, and each gives one alert.
  - interval: 15s
    input_series:
      - series: 'waypost_service_endpoints{job="waypost-v1",instance="n1",service="web",state="healthy"}'
        values: '2x4 0x8 1x8'
      - series: 'waypost_service_endpoints{job="waypost-v1",instance="n2",service="web",state="healthy"}'
        values: '2x4 0x8 1x8'
      - series: 'waypost_service_endpoints{job="waypost-v1",instance="n1",service="web",state="draining"}'
        values: '0x22'
      - series: 'waypost_replicaset_has_master{job="waypost-v1",instance="n1",cluster="shop",replicaset="rs1"}'
        values: '1x4 0x8 1x8'
      - series: 'waypost_replicaset_has_master{job="waypost-v1",instance="n2",cluster="shop",replicaset="rs1"}'
        values: '1x4 0x8 1x8'
    alert_rule_test:
      - {eval_time: 1m, alertname: WaypostServiceEmpty}
      - {eval_time: 1m, alertname: WaypostNoMaster}
      - eval_time: 2m
        alertname: WaypostServiceEmpty
        exp_alerts:
          - exp_labels: {severity: critical, job: waypost-v1, service: web}
            exp_annotations:
              summary: The service web has no healthy endpoint. Run `waypost trouble`.
      - eval_time: 2m
        alertname: WaypostNoMaster
        exp_alerts:
          - exp_labels: {severity: critical, job: waypost-v1, cluster: shop, replicaset: rs1}
            exp_annotations:
              summary: The replicaset rs1 of shop has no master. Run `waypost trouble`.
      - {eval_time: 4m, alertname: WaypostServiceEmpty}
      - {eval_time: 4m, alertname: WaypostNoMaster}
  # One member that answers is enough.
  - interval: 15s
    input_series:
      - series: 'up{job="waypost-v1",instance="n1"}'
        values: '0x60'
      - series: 'up{job="waypost-v1",instance="n2"}'
        values: '1x30 0x30'
    alert_rule_test:
      - {eval_time: 7m, alertname: WaypostServicesUnmonitored}
      - eval_time: 14m
        alertname: WaypostServicesUnmonitored
        exp_alerts:
          - exp_labels: {severity: warning, job: waypost-v1}
            exp_annotations:
              summary: No member answers /v1/metrics, so empty services and missing masters go unnoticed. Check the group's quorum, and the scraper's token.

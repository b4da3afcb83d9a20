# promtool test rules holdfast-fleet.rules_test.yml
# Each alert must fire for "sick", and not for "well".
rule_files: [holdfast-fleet.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="holdfast-fleet", instance="sick"}', values: 0x20}
      - {series: 'up{job="holdfast-fleet", instance="well"}', values: 0x3 1x17}
    alert_rule_test:
      - alertname: HoldfastFleetDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: holdfast-fleet, instance: sick, severity: critical}
            exp_annotations:
              summary: The fleet server does not answer, cannot use its database, or refuses the token.
  - interval: 1m
    input_series:
      - {series: 'holdfast_fleet_newest_rollout_halted{channel="sick"}', values: 1x20}
      - {series: 'holdfast_fleet_newest_rollout_halted{channel="well"}', values: 0x20}
    alert_rule_test:
      - alertname: HoldfastFleetRolloutHalted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {channel: sick, severity: warning}
            exp_annotations:
              summary: The channel's newest rollout has halted. See holdfast-fleet rollouts.
  - interval: 1m
    input_series:
      - {series: 'holdfast_fleet_hosts_needing_attention', values: 0x20 3x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: HoldfastFleetHostsNeedAttention}
      - alertname: HoldfastFleetHostsNeedAttention
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Some hosts need attention. See holdfast-fleet hosts --attention.
  - interval: 1m
    input_series:
      - {series: 'holdfast_fleet_feed_up{instance="sick"}', values: 0x20}
      - {series: 'holdfast_fleet_feed_up{instance="well"}', values: 0x5 1x15}
    alert_rule_test:
      - alertname: HoldfastFleetFeedUnreadable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical}
            exp_annotations:
              summary: The server cannot follow the feed. Its log says why.
  - interval: 1m
    input_series:
      - {series: 'holdfast_fleet_feed_expiry_timestamp_seconds{channel="sick"}', values: 86400x20}
      - {series: 'holdfast_fleet_feed_expiry_timestamp_seconds{channel="well"}', values: 2592000x20}
    alert_rule_test:
      - alertname: HoldfastFleetIndexExpiring
        eval_time: 10m
        exp_alerts:
          - exp_labels: {channel: sick, severity: warning}
            exp_annotations:
              summary: The channel's index expires within a week. Run holdfast release refresh.
  - interval: 1m
    input_series:
      - {series: 'holdfast_fleet_reports_dropped_total{instance="sick"}', values: 0+1x20}
      - {series: 'holdfast_fleet_reports_dropped_total{instance="well"}', values: 5x20}
    alert_rule_test:
      - alertname: HoldfastFleetDroppingReports
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: The server is too busy to take every report.
  - interval: 1m
    input_series:
      - {series: 'holdfast_fleet_wrong_credentials_total{instance="sick"}', values: 0+5x60}
      - {series: 'holdfast_fleet_wrong_credentials_total{instance="well"}', values: 0+1x60}
    alert_rule_test:
      - alertname: HoldfastFleetWrongCredentials
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: Many requests have a wrong credential, as from a forgotten host or a revoked token.

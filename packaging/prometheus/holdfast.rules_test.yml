# promtool test rules holdfast.rules_test.yml
# Each alert must fire for the host "sick", and not for "well".
rule_files: [holdfast.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'holdfast_rollbacks_total{instance="sick"}', values: 0x40 1x20}
      - {series: 'holdfast_rollbacks_total{instance="well"}', values: 1x60}
    alert_rule_test:
      - alertname: HoldfastRolledBack
        eval_time: 50m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: A version failed and the host went back. See holdfast status.
  - interval: 1m
    input_series:
      - {series: 'holdfast_last_converge_success{instance="sick"}', values: 0x20}
      - {series: 'holdfast_last_converge_success{instance="well"}', values: 0x5 1x15}
    alert_rule_test:
      - alertname: HoldfastConvergeFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical}
            exp_annotations:
              summary: The host cannot be made equal to its release. See holdfast status.
  - interval: 1m
    input_series:
      - {series: 'holdfast_healthy{instance="sick"}', values: 0x20}
      - {series: 'holdfast_healthy{instance="well"}', values: 0x5 1x15}
      - {series: 'holdfast_healthy{instance="in-maintenance"}', values: 0x20}
      - {series: 'holdfast_paused{instance="in-maintenance"}', values: 1x20}
    alert_rule_test:
      - alertname: HoldfastUnhealthy
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical}
            exp_annotations:
              summary: A health check fails. See holdfast check.
  - interval: 1m
    input_series:
      - {series: 'holdfast_unproven{instance="sick"}', values: 1x90}
      - {series: 'holdfast_unproven{instance="well"}', values: 1x30 0x60}
    alert_rule_test:
      - alertname: HoldfastUnproven
        eval_time: 80m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: The running version has never been seen healthy. See holdfast status.
  - interval: 1m
    input_series:
      - {series: 'holdfast_reboot_due{instance="sick"}', values: 1x1500}
      - {series: 'holdfast_reboot_due{instance="well"}', values: 1x600 0x900}
    alert_rule_test:
      - alertname: HoldfastRebootDue
        eval_time: 1450m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: A change has waited a day for a reboot. Reboot the host.
  - interval: 1m
    input_series:
      - {series: 'holdfast_last_converge_timestamp_seconds{instance="sick"}', values: 0x180}
      - {series: 'holdfast_last_converge_timestamp_seconds{instance="well"}', values: 0x180}
      - {series: 'holdfast_paused{instance="sick"}', values: 0x180}
      - {series: 'holdfast_paused{instance="well"}', values: 1x180}
    alert_rule_test:
      - alertname: HoldfastSilent
        eval_time: 3h
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical}
            exp_annotations:
              summary: No converge for two hours. See systemctl status holdfast.
  - interval: 1m
    input_series:
      - {series: 'holdfast_trial{instance="sick"}', values: 1x40}
      - {series: 'holdfast_trial{instance="well"}', values: 1x40}
      - {series: 'holdfast_paused{instance="sick"}', values: 0x40}
      - {series: 'holdfast_paused{instance="well"}', values: 1x40}
    alert_rule_test:
      - alertname: HoldfastTrialStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: A version has neither passed nor been rolled back. See holdfast status.
  - interval: 1m
    input_series:
      - {series: 'holdfast_pinned{instance="sick"}', values: 1x1500}
      - {series: 'holdfast_pinned{instance="well"}', values: 0x1400 1x100}
    alert_rule_test:
      - alertname: HoldfastPinned
        eval_time: 25h
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: The host has been kept from its newest version for a day.
  - interval: 1m
    input_series:
      - {series: 'holdfast_drift_repairs_total{instance="sick"}', values: 0+1x60}
      - {series: 'holdfast_drift_repairs_total{instance="well"}', values: 0x30 1x30}
    alert_rule_test:
      - alertname: HoldfastDrift
        eval_time: 1h
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: Something keeps editing managed files. See holdfast history.
  - interval: 1m
    input_series:
      - {series: 'holdfast_stale_overrides{instance="sick"}', values: 2x120}
      - {series: 'holdfast_stale_overrides{instance="well"}', values: 0x120}
    alert_rule_test:
      - alertname: HoldfastStaleOverride
        eval_time: 2h
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: The release changed a file that is overridden. See holdfast overrides diff.
  - interval: 1m
    input_series:
      - {series: 'holdfast_feed_up{instance="sick"}', values: 0x420}
      - {series: 'holdfast_feed_up{instance="well"}', values: 1x400 0x20}
    alert_rule_test:
      - alertname: HoldfastFeedUnread
        eval_time: 7h
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: The feed has been down or refused for six hours. See holdfast status.
  - interval: 1m
    input_series:
      - {series: 'holdfast_feed_expiry_timestamp_seconds{instance="sick"}', values: 86400x10}
      - {series: 'holdfast_feed_expiry_timestamp_seconds{instance="well"}', values: 864000x10}
    alert_rule_test:
      - alertname: HoldfastFeedExpiring
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: The feed's index expires within two days. Run holdfast release refresh.

# Example alerts on holdfast's metrics. Change the times to suit your fleet.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastRolledBack
        expr: increase(holdfast_rollbacks_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A version failed and the host went back. See holdfast status.

      - alert: HoldfastConvergeFailing
        expr: holdfast_last_converge_success == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The host cannot be made equal to its release. See holdfast status.

      - alert: HoldfastUnhealthy
        expr: holdfast_healthy == 0 unless holdfast_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A health check fails. See holdfast check.

      - alert: HoldfastUnproven
        expr: holdfast_unproven == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The running version has never been seen healthy. See holdfast status.

      - alert: HoldfastRebootDue
        expr: holdfast_reboot_due == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: A change has waited a day for a reboot. Reboot the host.

      # The metrics file outlives its writer, so silence shows as an old time.
      - alert: HoldfastSilent
        expr: time() - holdfast_last_converge_timestamp_seconds > 2 * 3600 unless holdfast_paused == 1
        labels: {severity: critical}
        annotations:
          summary: No converge for two hours. See systemctl status holdfast.

      - alert: HoldfastTrialStuck
        expr: holdfast_trial == 1 unless holdfast_paused == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A version has neither passed nor been rolled back. See holdfast status.

      - alert: HoldfastPinned
        expr: holdfast_pinned == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: The host has been kept from its newest version for a day.

      - alert: HoldfastDrift
        expr: increase(holdfast_drift_repairs_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: Something keeps editing managed files. See holdfast history.

      - alert: HoldfastStaleOverride
        expr: holdfast_stale_overrides > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The release changed a file that is overridden. See holdfast overrides diff.

      - alert: HoldfastFeedUnread
        expr: holdfast_feed_up == 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The feed has been down or refused for six hours. See holdfast status.

      - alert: HoldfastFeedExpiring
        expr: holdfast_feed_expiry_timestamp_seconds - time() < 2 * 86400
        labels: {severity: warning}
        annotations:
          summary: The feed's index expires within two days. Run holdfast release refresh.

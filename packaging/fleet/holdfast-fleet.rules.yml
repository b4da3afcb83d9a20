# Example alerts on holdfast-fleet's metrics. Change the times to suit your fleet.
# They expect Prometheus to scrape each server under the job holdfast-fleet. Servers that share a
# database give the same figures of the fleet, so max makes one alert of them.
groups:
  - name: holdfast-fleet
    rules:
      - alert: HoldfastFleetDown
        expr: up{job="holdfast-fleet"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The fleet server does not answer, cannot use its database, or refuses the token.

      - alert: HoldfastFleetRolloutHalted
        expr: max by (channel) (holdfast_fleet_newest_rollout_halted) == 1
        labels: {severity: warning}
        annotations:
          summary: The channel's newest rollout has halted. See holdfast-fleet rollouts.

      - alert: HoldfastFleetHostsNeedAttention
        expr: max(holdfast_fleet_hosts_needing_attention) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some hosts need attention. See holdfast-fleet hosts --attention.

      - alert: HoldfastFleetFeedUnreadable
        expr: holdfast_fleet_feed_up == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The server cannot follow the feed. Its log says why.

      - alert: HoldfastFleetIndexExpiring
        expr: max by (channel) (holdfast_fleet_feed_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: The channel's index expires within a week. Run holdfast release refresh.

      - alert: HoldfastFleetDroppingReports
        expr: increase(holdfast_fleet_reports_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The server is too busy to take every report.

      - alert: HoldfastFleetWrongCredentials
        expr: increase(holdfast_fleet_wrong_credentials_total[1h]) > 100
        labels: {severity: warning}
        annotations:
          summary: Many requests have a wrong credential, as from a forgotten host or a revoked token.

# Each alert must fire for the host `sick`, and stay quiet for `well`.
rule_files: [hylock.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="hylock", instance="well"}', values: 1x40}
      - {series: 'up{job="hylock", instance="sick"}', values: 0x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockDaemonDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: sick, job: hylock}
            exp_annotations:
              summary: "The hylock daemon on sick does not answer"
  - interval: 1m
    input_series:
      - {series: 'hylock_member{instance="well", space="/locks"}', values: 1 0 1x38}
      - {series: 'hylock_member{instance="sick", space="/locks"}', values: 0x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockNotMember
        exp_alerts:
          - exp_labels: {severity: critical, instance: sick, space: /locks}
            exp_annotations:
              summary: "No lease in /locks on sick"
              description: "Its clients get no locks. The daemon's log says why it cannot join."
  - interval: 1m
    input_series:
      - {series: 'hylock_lapses_total{instance="well", space="/locks"}', values: 1x40}
      - {series: 'hylock_lapses_total{instance="sick", space="/locks"}', values: 0x30 1x9}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockLeaseLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: sick, space: /locks}
            exp_annotations:
              summary: "The lease of /locks on sick was lost"
              description: "Its holders were stopped. The daemon's log gives the cause."
  - interval: 1m
    input_series:
      - {series: 'hylock_lease_margin_seconds{instance="well", space="/locks"}', values: 6x40}
      - {series: 'hylock_lease_margin_seconds{instance="sick", space="/locks"}', values: 3x40}
      - {series: 'hylock_lease_seconds{instance="well", space="/locks"}', values: 10x40}
      - {series: 'hylock_lease_seconds{instance="sick", space="/locks"}', values: 10x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockLeaseMarginLow
        exp_alerts:
          - exp_labels: {severity: critical, instance: sick, space: /locks}
            exp_annotations:
              summary: "The lease of /locks on sick is running out"
              description: "Neither the storage nor the witnesses are renewing it in time."
  - interval: 1m
    input_series:
      - {series: 'hylock_pulse_seconds_bucket{le="0.25", instance="well", space="/locks"}', values: 0+60x40}
      - {series: 'hylock_pulse_seconds_bucket{le="0.25", instance="sick", space="/locks"}', values: 0+30x40}
      - {series: 'hylock_pulse_seconds_bucket{le="1.0", instance="well", space="/locks"}', values: 0+60x40}
      - {series: 'hylock_pulse_seconds_bucket{le="1.0", instance="sick", space="/locks"}', values: 0+60x40}
      - {series: 'hylock_pulse_seconds_bucket{le="+Inf", instance="well", space="/locks"}', values: 0+60x40}
      - {series: 'hylock_pulse_seconds_bucket{le="+Inf", instance="sick", space="/locks"}', values: 0+60x40}
      - {series: 'hylock_lease_seconds{instance="well", space="/locks"}', values: 10x40}
      - {series: 'hylock_lease_seconds{instance="sick", space="/locks"}', values: 10x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockPulsesSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, space: /locks}
            exp_annotations:
              summary: "Heartbeats of /locks on sick are slow to write"
              description: "The storage is saturated, or a path to it is failing."
  - interval: 1m
    input_series:
      - {series: 'hylock_stalls_total{instance="well", space="/locks"}', values: 2x40}
      - {series: 'hylock_stalls_total{instance="sick", space="/locks"}', values: 2x30 3x9}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockStorageStalled
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, space: /locks}
            exp_annotations:
              summary: "The storage of /locks on sick stalled for longer than a lease"
              description: "Locks were kept by riding through."
  - interval: 1m
    input_series:
      - {series: 'hylock_pulse_age_seconds{instance="well", space="/locks"}', values: 30x40}
      - {series: 'hylock_pulse_age_seconds{instance="sick", space="/locks"}', values: 70x40}
      - {series: 'hylock_ride_through_seconds{instance="well", space="/locks"}', values: 120x40}
      - {series: 'hylock_ride_through_seconds{instance="sick", space="/locks"}', values: 120x40}
      - {series: 'hylock_riding_through{instance="well", space="/locks"}', values: 1x40}
      - {series: 'hylock_riding_through{instance="sick", space="/locks"}', values: 1x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockRideThroughRunningOut
        exp_alerts:
          - exp_labels: {severity: critical, instance: sick, space: /locks}
            exp_annotations:
              summary: "Half the ride-through of /locks on sick is gone"
              description: "Unless the storage comes back, every holder there will be stopped."
  - interval: 1m
    input_series:
      - {series: 'hylock_io_errors_total{instance="well", space="/locks"}', values: 0x40}
      - {series: 'hylock_io_errors_total{instance="sick", space="/locks"}', values: 0+1x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockStorageErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, space: /locks}
            exp_annotations:
              summary: "I/O to /locks on sick has failed"
  - interval: 1m
    input_series:
      - {series: 'hylock_overloaded{instance="well", space="/locks"}', values: 0x35 1x4}
      - {series: 'hylock_overloaded{instance="sick", space="/locks"}', values: 1x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, space: /locks}
            exp_annotations:
              summary: "The host of /locks on sick stays overloaded"
              description: "Every host of the lockspace keeps the slow beat meanwhile."
  - interval: 1m
    input_series:
      - {series: 'hylock_peers_silent{instance="well", space="/locks"}', values: 0x38 1 1}
      - {series: 'hylock_peers_silent{instance="sick", space="/locks"}', values: 1x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockPeerSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, space: /locks}
            exp_annotations:
              summary: "A peer of /locks on sick is silent, and its claims stand"
              description: "`hylock status` says which, and whether its journal needs a replay."
  - interval: 1m
    input_series:
      - {series: 'hylock_slots_free{instance="well", space="/locks"}', values: 7x40}
      - {series: 'hylock_slots_free{instance="sick", space="/locks"}', values: 6x40}
      - {series: 'hylock_slots{instance="well", space="/locks"}', values: 64x40}
      - {series: 'hylock_slots{instance="sick", space="/locks"}', values: 64x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockSlotsRunningOut
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, space: /locks}
            exp_annotations:
              summary: "Few slots are left in /locks on sick"
              description: "Free those of crashed hosts with `hylock forget`."
  - interval: 1m
    input_series:
      - {series: 'hylock_refusals_total{reason="row_full", instance="well", space="/locks"}', values: 0x40}
      - {series: 'hylock_refusals_total{reason="row_full", instance="sick", space="/locks"}', values: 0+1x40}
      - {series: 'hylock_refusals_total{reason="deadlock", instance="well", space="/locks"}', values: 0+9x40}
      - {series: 'hylock_refusals_total{reason="deadlock", instance="sick", space="/locks"}', values: 0x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockRowFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, space: /locks, reason: row_full}
            exp_annotations:
              summary: "Locks were refused for lack of room in /locks on sick"
              description: "It needs a format with more --locks."
  - interval: 1m
    input_series:
      - {series: 'hylock_grants_total{path="disk", instance="well", space="/locks"}', values: 0+60x40}
      - {series: 'hylock_grants_total{path="disk", instance="sick", space="/locks"}', values: 0+60x40}
      - {series: 'hylock_grants_total{path="network", instance="well", space="/locks"}', values: 0+600x40}
      - {series: 'hylock_grants_total{path="network", instance="sick", space="/locks"}', values: 0x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockHandOffsByDisk
        exp_alerts:
          - exp_labels: {severity: info, instance: sick, space: /locks}
            exp_annotations:
              summary: "Most hand-offs in /locks on sick go through the disk"
              description: "That is safe but slow. Check that the hosts can reach each other."
  - interval: 1m
    input_series:
      - {series: 'hylock_longest_wait_seconds{instance="well", space="/locks"}', values: 0+10x40}
      - {series: 'hylock_longest_wait_seconds{instance="sick", space="/locks"}', values: 0+60x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: HylockLongWait
        exp_alerts:
          - exp_labels: {severity: info, instance: sick, space: /locks}
            exp_annotations:
              summary: "A client has waited over 15 minutes in /locks on sick"
              description: "That is as it should be for a standby. `hylock top` shows who holds the lock."

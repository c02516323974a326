# Prometheus alerts for hylock. Scrape the daemons under the job name `hylock`.
# Test: promtool test rules hylock.rules.test.yml
groups:
  - name: hylock
    rules:
      - alert: HylockDaemonDown
        expr: up{job="hylock"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The hylock daemon on {{ $labels.instance }} does not answer"
      - alert: HylockNotMember
        expr: hylock_member == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No lease in {{ $labels.space }} on {{ $labels.instance }}"
          description: "Its clients get no locks. The daemon's log says why it cannot join."
      - alert: HylockLeaseLost
        expr: increase(hylock_lapses_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The lease of {{ $labels.space }} on {{ $labels.instance }} was lost"
          description: "Its holders were stopped. The daemon's log gives the cause."
      - alert: HylockLeaseMarginLow
        expr: hylock_lease_margin_seconds / hylock_lease_seconds < 0.4
        labels: {severity: critical}
        annotations:
          summary: "The lease of {{ $labels.space }} on {{ $labels.instance }} is running out"
          description: "Neither the storage nor the witnesses are renewing it in time."
      - alert: HylockPulsesSlow
        expr: histogram_quantile(0.9, rate(hylock_pulse_seconds_bucket[5m])) > hylock_lease_seconds / 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Heartbeats of {{ $labels.space }} on {{ $labels.instance }} are slow to write"
          description: "The storage is saturated, or a path to it is failing."
      - alert: HylockStorageStalled
        expr: increase(hylock_stalls_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The storage of {{ $labels.space }} on {{ $labels.instance }} stalled for longer than a lease"
          description: "Locks were kept by riding through."
      - alert: HylockRideThroughRunningOut
        expr: hylock_pulse_age_seconds / hylock_ride_through_seconds > 0.5 and hylock_riding_through == 1
        labels: {severity: critical}
        annotations:
          summary: "Half the ride-through of {{ $labels.space }} on {{ $labels.instance }} is gone"
          description: "Unless the storage comes back, every holder there will be stopped."
      - alert: HylockStorageErrors
        expr: increase(hylock_io_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "I/O to {{ $labels.space }} on {{ $labels.instance }} has failed"
      - alert: HylockOverloaded
        expr: hylock_overloaded == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The host of {{ $labels.space }} on {{ $labels.instance }} stays overloaded"
          description: "Every host of the lockspace keeps the slow beat meanwhile."
      - alert: HylockPeerSilent
        expr: hylock_peers_silent > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A peer of {{ $labels.space }} on {{ $labels.instance }} is silent, and its claims stand"
          description: "`hylock status` says which, and whether its journal needs a replay."
      - alert: HylockSlotsRunningOut
        expr: hylock_slots_free / hylock_slots < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Few slots are left in {{ $labels.space }} on {{ $labels.instance }}"
          description: "Free those of crashed hosts with `hylock forget`."
      - alert: HylockRowFull
        expr: increase(hylock_refusals_total{reason="row_full"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Locks were refused for lack of room in {{ $labels.space }} on {{ $labels.instance }}"
          description: "It needs a format with more --locks."
      - alert: HylockHandOffsByDisk
        expr: rate(hylock_grants_total{path="disk"}[10m]) > ignoring (path) (rate(hylock_grants_total{path="network"}[10m]) + 0.1)
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Most hand-offs in {{ $labels.space }} on {{ $labels.instance }} go through the disk"
          description: "That is safe but slow. Check that the hosts can reach each other."
      - alert: HylockLongWait
        expr: hylock_longest_wait_seconds > 900
        labels: {severity: info}
        annotations:
          summary: "A client has waited over 15 minutes in {{ $labels.space }} on {{ $labels.instance }}"
          description: "That is as it should be for a standby. `hylock top` shows who holds the lock."

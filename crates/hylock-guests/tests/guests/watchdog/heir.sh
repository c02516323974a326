# take WATCHDOG: waits for the lock, and notes the other machine's signs of life so far.
take() {
    await held-$1
    hylock run /dev/disk0 job -c 'wc -c <alive >/run/before' &
    eventually shows "waiting .* heir"
    announce waiting-$1
    wait $!
    say "with the watchdog $1, the lock has been taken over"
}
has_run_on() { (($(wc -c <alive) > $(</run/before))); }

take off
# Otherwise this test could not tell a reset from none.
eventually has_run_on
announce taken-off
take auto
has "stuck .* signals, watchdog" /run/status
sleep 2
if has_run_on; then fail "the lock was taken over before the reset"; fi

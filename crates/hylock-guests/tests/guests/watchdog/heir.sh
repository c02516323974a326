# take WATCHDOG: waits for the lock, and says whether the other machine ran on after that.
take() {
    await held-$1
    hylock run /dev/disk0 job -c 'wc -c <alive >/run/before; sleep 2; wc -c <alive >/run/after' &
    eventually shows "waiting .* heir"
    announce waiting-$1
    wait $!
    if cmp -s /run/before /run/after; then verdict=down; else verdict=running; fi
    say "with the watchdog $1, the holder's machine was $verdict"
}

take off
[[ $verdict == running ]] || fail "this test cannot tell a reset from none"
announce taken-off
take auto
has "stuck .* signals, watchdog" /run/status
[[ $verdict == down ]] || fail "the lock was taken over before the reset"

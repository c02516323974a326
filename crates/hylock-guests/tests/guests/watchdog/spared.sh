modprobe i6300esb
hylock format /dev/disk0 "${timings[@]}"
is() { [[ $(</sys/class/watchdog/watchdog0/state) == "$1" ]]; }
guard() { cat /proc/$daemon/task/*/children; }
# Longer than a lease and its grace.
outwait() { sleep 12; }
# With so short a lease, one slow pulse or a slow start of the new program puts a reload off.
reloads() { hylock reload 2>/run/refusal || ! has 'help: reload (again )?when' /run/refusal; }

say "a holder outlives its guard and a reload"
start_daemon
has "signals, watchdog" /run/status
is active
hold /dev/disk0
kill -KILL $(guard)
eventually reloads
outwait
kill -0 $holder

say "a second daemon finds the device taken"
export HYLOCK_STATE_DIR=/run/second
exits 74 hylock daemon --watchdog /dev/watchdog0 2>/run/refusal
has "another program has it" /run/refusal
exits 74 hylock daemon --watchdog /dev/null 2>/run/refusal
has "no watchdog" /run/refusal
unset HYLOCK_STATE_DIR

say "the daemon freezes: its holder is killed, and a stranger's own lockspace earns no reset"
first=$run
nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)
chown 65534 /dev/disk1
"${nobody[@]}" hylock format /dev/disk1 "${timings[@]}"
hold /dev/disk1 "${nobody[@]}"
make_unkillable
kill -STOP $daemon
exits 75 wait $first
outwait
thaw
exits 75 wait $run
kill -CONT $daemon

say "the daemon is killed"
hold /dev/disk0
kill -KILL $daemon
exits 75 wait $run
eventually is inactive

say "the daemon is stopped"
start_daemon --watchdog /dev/watchdog
hold /dev/disk0
is active
kill -TERM $daemon
exits 75 wait $run
wait $daemon
is inactive

say "a device that cannot be stopped is never opened"
rmmod i6300esb
modprobe softdog nowayout=1 soft_margin=2
exits 74 hylock daemon --watchdog /dev/watchdog0 2>/run/refusal
has "nowayout=0" /run/refusal
start_daemon
has "can never be stopped" /run/log
has "signals *$" /run/status
is inactive
kill -TERM $daemon
wait $daemon

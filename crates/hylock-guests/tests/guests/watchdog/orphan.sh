export HYLOCK_NO_NETWORK=1
unset HYLOCK_WATCHDOG
printf '[sanlock]\nio_timeout = 1\ngrace = "4s"\n' >/run/hylock.toml
hylock daemon --config /run/hylock.toml 2>/run/log &
daemon=$!
eventually grep -q "is ready" /run/log
space=ls:1:/dev/disk0:0
lease=ls:lv:/dev/disk0:1048576
eventually sanlock client init -s $space
eventually sanlock client init -r $lease

sanlock client add_lockspace -s $space -o 10 >/run/said 2>&1 || true
has "done -203" /run/said
say "no watchdog, no lockspace"
modprobe i6300esb
sanlock client add_lockspace -s $space
sanlock client set_config -s ls -O 1
sanlock client command -P 1 -r $lease -c /bin/true
orphaned() { sanlock client status >/run/said && grep -q "^r $lease:1 p .* ORPHAN" /run/said; }
eventually orphaned

say "the daemon dies"
announce orphaned
kill -KILL $daemon
# Other hosts take over after 12 s.
sleep 14
fail "an orphan outlived its lease, and the machine was not reset"

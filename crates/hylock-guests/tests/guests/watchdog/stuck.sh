modprobe i6300esb
hylock format /dev/disk0 "${timings[@]}"
# A sign of life, many times a second.
mkfifo /run/never
while :; do
    echo >>alive
    read -rt 0.1 <>/run/never || true
done &

for watchdog in off auto; do
    start_daemon --watchdog $watchdog
    hold /dev/disk0
    make_unkillable
    announce held-$watchdog
    await waiting-$watchdog
    kill -STOP $daemon
    await taken-$watchdog
    thaw
    kill -KILL $daemon
    exits 137 wait $daemon
    # On a slow machine its own timer may kill it before it can exit with 75.
    wait $run || true
done

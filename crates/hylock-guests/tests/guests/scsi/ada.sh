# Is paused while it holds a lock.
timings=(--hosts 4 --locks 10 --beat 500ms --lease 10s --ride-through 10s --grace 8s)
hylock format $space "${timings[@]}"
hylock format $other_space "${timings[@]}"

say "a host of another lockspace loses its node and its guard"
hylock run --fence-disk $data $other_space job -- sh -c 'echo $PPID >/run/node; exec sleep 600' &
eventually test -s /run/node
kill -STOP $! "$(</run/node)"
kill -KILL $! "$(</run/node)"

hylock run --fence-disk $data $space vm -- bash -c '
    trap "stamp $data 2>/run/refusals; stamp $unfenced; exit" TERM
    stamp $data || exit
    sleep 600 &
    announce held
    while :; do wait || :; read -rt 1 <>/run/silence; done' &
exits 75 wait $!
say "its holder was stopped, after: $(sort -u /run/refusals)"
has 'Invalid exchange' /run/refusals
exits 1 stamp $data

say "the key stays away while holders from before the fence may run"
exits 69 hylock run --fence-disk $data $space other -- true 2>/run/said
has "fenced off \"$data\".*\"$other_space\"" /run/said
exits 1 stamp $data
announce resumed
await checked
hylock forget --now $other_space ada
hylock run --fence-disk $data $space other -- bash -c 'stamp $data'

say "an operator cuts a live host off"
hylock fence --fence-disk $data $space bob | tee /run/said
has 'Cut off "bob"' /run/said
hylock run --fence-disk $data $space vm -- bash -c '[[ $HYLOCK_ABANDONED == 1 ]] && stamp $data'
announce taken-back

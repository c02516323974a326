# Takes the lock of a machine that is paused.
await paused
say "a machine with no key cannot write, and a host with no means cannot take the lock"
exits 1 stamp $data
exits 1 hylock run -n $space vm -- true
hylock status $space | tee /run/said
has 'ada +breaking .*signals, key' /run/said
has 'until it is fenced' /run/said

hylock run --fence-disk $data $space vm -- bash -c '
    stamp $data && stamp $unfenced && announce taken && exec sleep 600' &
await resumed
[[ $(stamp_on $data) == bob ]] || fail "the paused machine wrote to the fenced disk"
[[ $(stamp_on $unfenced) == ada ]] || fail "the paused machine would not have written anyway"
announce checked

exits 75 wait $!
await taken-back
exits 1 stamp $data
hylock run --fence-disk $data $space vm -- bash -c 'stamp $data'

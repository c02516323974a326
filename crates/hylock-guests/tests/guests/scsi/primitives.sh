small=(--force --hosts 4 --locks 10 --beat 500ms --lease 20s)

# on N ARGUMENTS: hylock, as the machine behind that initiator.
on() { HYLOCK_HOST=host-$1 HYLOCK_STATE_DIR=/run/state-$1 hylock "${@:2}"; }
keys_on() { eventually sg_persist --no-inquiry --read-keys "$1" | grep -c "^ *0x"; }

# refused PATTERN ARGUMENTS
refused() {
    exits 69 hylock "${@:2}" 2>/run/said
    has "$1" /run/said
}

# multipath NAME PATH PATH
multipath() {
    dmsetup create "$1" --uuid "mpath-$1" \
        --table "0 32768 multipath 0 0 1 1 round-robin 0 2 1 $2 1 $3 1"
    dmsetup mknodes
}

# Two hosts add to one counter, and with --keep 0 each turn may be a race for a free lock.
contend() {
    local n pids=()
    echo 0 >/run/count
    for n in 0 1; do
        for _ in 1 2; do
            on $n run "${locks[n]}" job -- sh -c 'n=$(cat /run/count); sleep .1; echo $((n + 1)) >/run/count'
        done &
        pids+=($!)
    done
    for n in "${pids[@]}"; do wait "$n"; done
    has '^4$' /run/count
}

say "scsi2"
hylock format "${locks[0]}" "${small[@]}" --primitive scsi2 --keep 0
contend
say "a member breaks the reservation of a machine that died, and keeps its lock"
on 0 run "${locks[0]}" held -- sh -c 'echo >/run/held; until [ -e /run/go ]; do sleep .2; done' 2>/run/log &
eventually test -e /run/held
eventually sg_raw "${locks[2]}" 16 00 00 00 00 00
eventually on 1 run "${locks[1]}" other -- true
touch /run/go
wait $!
has 'reservation was not released; breaking it' /run/log

say "what cannot work is refused"
multipath locks "${locks[@]:0:2}"
refused 'belongs to one path' format /dev/mapper/locks "${small[@]}" --primitive scsi2
dmsetup remove locks
dmsetup create part --table "0 16384 linear ${data[0]} 0"
dmsetup mknodes
refused 'only a part of a disk' format /dev/mapper/part "${small[@]}" --primitive scsi3
refused 'only a part of a disk' run --fence-disk /dev/mapper/part "${locks[0]}" job -- true
dmsetup remove part
eventually sg_persist --no-inquiry --out --register --param-sark=0x1234 "${data[2]}"
refused 'rule SCSI-2 reservations out' format "${data[0]}" "${small[@]}" --primitive scsi2
refused "another program's keys" format "${data[0]}" "${small[@]}" --primitive scsi3
refused "another program's keys" run --fence-disk "${data[0]}" "${locks[0]}" job -- true
eventually sg_persist --no-inquiry --out --clear --param-rk=0x1234 "${data[2]}"
refused 'same world-wide name' run --fence-disk "${data[0]}" --fence-disk "${data[1]}" "${locks[0]}" job -- true

say "what each primitive costs"
reservation-costs "${locks[@]}" 60 0 | tee /run/costs
# One each, except where the last holder's claim has yet to be withdrawn, and it is asked instead.
# Under SCSI-2, a host whose I/O a slow holder has kept out reserves too, to see if that is dead.
has '^scsi2 +off +(10|[7-9])[0-9]{2} ' /run/costs
has '^scsi3 +off +(1000|[7-9][0-9]{2}) +0 ' /run/costs
# Ten of sixty, and more if a slow link makes a lock pass through the disk.
has '^scsi2 +on +[1-6][0-9]{2} ' /run/costs
has '^scsi3 +on +[1-6][0-9]{2} +0 ' /run/costs
has '^stake +on +0 +0 ' /run/costs

say "scsi3"
hylock format "${locks[0]}" "${small[@]}" --primitive scsi3 --keep 0
contend
refused 'needs the disk.s one reservation' run --fence-disk "${locks[0]}" "${locks[0]}" job -- true
say "a newcomer preempts the reservation of a machine that died"
eventually sg_persist --no-inquiry --out --register-ignore --param-sark=0x6879000000000001 "${locks[2]}"
eventually sg_persist --no-inquiry --out --reserve --prout-type=5 --param-rk=0x6879000000000001 "${locks[2]}"
on 0 run "${locks[0]}" job -- true 2>/run/log
has 'reservation was not released; breaking it' /run/log
eventually sg_persist --no-inquiry --read-reservation "${locks[2]}" >/run/said
has 'NO reservation' /run/said

say "multipath: a key on each path that is up"
multipath locks "${locks[@]:0:2}"
multipath data "${data[@]:0:2}"
printf '#!/bin/sh\ndd if=/dev/zero of=/dev/mapper/data bs=4k count=8 oflag=direct status=none' >serve.sh
chmod +x serve.sh
hylock run --fence-disk /dev/mapper/data /dev/mapper/locks db -- ./serve.sh
(($(keys_on "${data[2]}") == 2)) || fail "not one key for each path"
exits 1 dd if=/dev/zero of="${data[2]}" bs=4k count=1 oflag=direct status=none
for path in "${locks[0]}" "${data[0]}"; do echo offline >"/sys/block/${path##*/}/device/state"; done
hylock run --fence-disk /dev/mapper/data /dev/mapper/locks db -- ./serve.sh
(($(keys_on "${data[2]}") == 2)) || fail "a path that was down cost another its key"

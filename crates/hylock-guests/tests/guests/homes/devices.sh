modprobe -a dm_multipath dm_round_robin
on a || start_daemon
cat >/etc/lvm/lvmlocal.conf <<END
activation { udev_sync=0 udev_rules=0 monitoring=0 }
devices { obtain_device_list_from_udev=0 filter=["a|^$(realpath $group)$|", "r|.*|"] }
END
# Guest a queues I/O while it has no path, and guest b fails it.
on a && features='1 queue_if_no_path' || features=0
dmsetup create "san-$host" --uuid mpath-san --table \
    "0 65536 multipath $features 0 1 1 round-robin 0 2 1 $path1 1 $path2 1"
san=/dev/mapper/san-$host
partition=$(realpath $divided)1

if on a; then
    echo 'start=2048' | sfdisk -q $divided
    hylock format $small "${small_space[@]}" --sector-size 512
    # Now, since a later copy could have the daemon's claims, which would stand for a ride-through.
    dd if=$small of=unused bs=1M count=1 iflag=direct status=none
    for space in $large $partition $san; do
        hylock format "$space" "${small_space[@]}"
    done
else
    vgcreate -q shared "$(realpath $group)"
    lvcreate -qy -n locks -L 8M shared
    hylock format /dev/shared/locks "${small_space[@]}"
fi
meet formatted
if on a; then vgchange -q -ay shared; else blockdev --rereadpt $divided; fi

contend 512 $small
contend 4kn $large
contend partition "$partition"
contend lvm /dev/shared/locks

set_path() { echo "$2" >"/sys/block/$(readlink "$1")/device/state"; }
has_failed() { [[ $(dmsetup status "san-$host") == *"$(<"/sys/block/$(readlink "$1")/dev") F"* ]]; }
lose_paths() {
    set_path $path1 offline
    eventually has_failed $path1
    more_turns multipath
    meet one-path
    on a || touch /run/errors
    set_path $path2 offline
    eventually has_failed $path2
    sleep 3
    set_path $path1 running
    dmsetup message "san-$host" 0 reinstate_path "$(realpath $path1)"
}
contend multipath "$san" lose_paths

say 'the doctors meet'
doctor 0 "$san" --pair --wait 5m
has '^ok +pair +this doctor and "[ab]"' $report
has '^ok +peers +reached' $report
has '^WARNING +multipath .* 1 of 2 paths' $report
on a && has '^WARNING +multipath .* queues I/O without end' $report
on b && has '^ok +multipath .* fails I/O at once' $report

say 'two copies, to show that the record tells'
cp unused /run/copy
modprobe loop
copy=$(losetup --find --show /run/copy)
mkdir -p copies
until [[ -e copies/overlap ]]; do take_turn copies "$copy"; done

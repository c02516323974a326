modprobe dm_mod
export DM_DISABLE_UDEV=1 LVM_SUPPRESS_FD_WARNINGS=1
cat >/etc/lvm/lvmlocal.conf <<END
global { use_lvmlockd=1 }
local { host_id=$id }
activation { udev_sync=0 udev_rules=0 monitoring=0 }
devices { obtain_device_list_from_udev=0 }
END
mkdir -p /run/lvm

# start hylock|sanlock: that daemon, and lvmlockd on it.
start() {
    serve "$1"
    lvmlockd -f -g sanlock 2>>/run/lvmlockd.log &
    lockd=$!
    eventually lvmlockctl --info >/run/said 2>&1
}

join() {
    # With no udev, LVM would make this link only after lvmlockd has needed it.
    ln -sfn ../dm-0 /dev/mapper/vg-lvmlock
    vgchange --lockstart
}

stop() {
    vgchange --lockstop
    lvmlockctl --quit
    wait $lockd
    kill $server
    wait $server
}

mebibytes() { echo $(($(blockdev --getsize64 "$1") >> 20)); }

# move_to hylock|sanlock: from the other daemon, once every host has stopped.
move_to() {
    dmsetup create vg-locks /run/vg-locks.table
    hylock convert --to "$1" /dev/mapper/vg-locks
    dmsetup remove vg-locks
    start "$1"
    join
    lvchange -aey vg/kept
    lvcreate -y -n "under-$1" -L 4M vg
    vgchange -an vg
    stop
    say "the volume group has moved to $1"
}

ada() {
    start "$daemon"
    vgcreate --shared vg "$(realpath /dev/disk0)"
    announce created
    lvcreate -y -n data -L 16M vg
    echo "from ada" | dd of=/dev/vg/data bs=512 conv=sync oflag=direct status=none
    announce exclusive

    await refused
    lvextend -L 32M vg/data
    (($(mebibytes /dev/vg/data) == 32))
    lvchange -asy vg/data
    announce shared

    await both-share
    refused "locked by other host" lvchange -aey vg/data
    lvchange -an vg/data
    announce let-go

    await removed
    refused "Failed to find logical volume" lvs vg/data
    lvchange -aey vg/kept
    [[ $daemon == sanlock ]] || hylock status /dev/mapper/vg-lvmlock | grep -v '#unused'
    lvchange -an vg/kept
    # LVM activates the volume with the locks only to start locking.
    dmsetup table vg-lvmlock >/run/vg-locks.table
    stop
    [[ $daemon == hylock ]] || return 0
    await stopped
    move_to sanlock
    move_to hylock
}

bob() {
    start "$daemon"
    await created
    join
    await exclusive
    refused "locked by other host" lvchange -aey vg/data
    refused "locked by other host" lvchange -asy vg/data
    refused "locked by other host" lvextend -L 64M vg/data
    refused "locked by other host" lvremove -y vg/data
    announce refused

    await shared
    lvchange -asy vg/data
    (($(mebibytes /dev/vg/data) == 32))
    [[ $(dd if=/dev/vg/data bs=512 count=1 iflag=direct status=none | tr -d '\0') == "from ada" ]]
    announce both-share

    await let-go
    lvchange -aey vg/data
    lvremove -y vg/data
    # It gets the lease that the last one had.
    lvcreate -y -an -Zn -n kept -L 4M vg
    announce removed
    stop
    announce stopped
}

# The domain has two leases: one that libvirt makes for its disk, in a shared folder, and one on the
# shared SCSI disk.
timeout=4

useradd -r libvirt-qemu
mkdir -p /etc/libvirt leases
cat >/etc/libvirt/qemu.conf <<END
lock_manager = "sanlock"
user = "root"
group = "root"
dynamic_ownership = 0
security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
END
cat >/etc/libvirt/qemu-sanlock.conf <<END
auto_disk_leases = 1
disk_lease_dir = "$LAB/leases"
host_id = $id
io_timeout = $timeout
user = "root"
group = "root"
END
printf 'auth_unix_rw = "none"\nauth_unix_ro = "none"\n' >/etc/libvirt/libvirtd.conf

# The same QEMU that runs this guest. Its own locks on the image would hide libvirt's.
qemu=$(findmnt -no FSROOT -T /lib/modules/)
qemu=${qemu%/lib/modules}
cat >/run/bin/qemu <<END
#!/bin/bash
export QEMU_MODULE_DIR=$qemu/usr/lib/x86_64-linux-gnu/qemu
exec $qemu/usr/bin/qemu-system-x86_64 -L $qemu/usr/share/qemu -L $qemu/usr/share/seabios \
    "\${@/'"driver":"file",'/'"driver":"file","locking":"off",'}"
END
chmod +x /run/bin/qemu
cat >/run/vm.xml <<END
<domain type='qemu'>
  <name>vm</name>
  <memory unit='MiB'>16</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <on_lockfailure>poweroff</on_lockfailure>
  <devices>
    <emulator>/run/bin/qemu</emulator>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <disk type='file'><driver type='raw'/><source file='$LAB/vm.img'/><target dev='hda'/></disk>
    <lease><lockspace>ls</lockspace><key>vm</key><target path='/dev/disk0' offset='1048576'/></lease>
  </devices>
</domain>
END

start_libvirt() {
    sanlock client add_lockspace -s "ls:$id:/dev/disk0:0" -o $timeout
    libvirtd 2>/run/libvirtd.log &
    eventually test -S /run/libvirt/libvirt-sock
    virsh define /run/vm.xml
    say "libvirt is up"
}

is() { [[ $(virsh domstate --reason vm) == "$1"* ]]; }
holds() { (($(sanlock client status | grep -c '^r ' || true) == $1)); }

ada() {
    serve "$daemon"
    sanlock client init -s ls:0:/dev/disk0:0 -o $timeout
    sanlock client init -r ls:vm:/dev/disk0:1048576
    start_libvirt
    # Two libvirts must not make their lockspace at once.
    announce formatted
    virsh start vm
    holds 2

    say "a paused domain gives up its leases, and has them back"
    virsh suspend vm
    holds 0
    virsh resume vm
    holds 2
    announce running

    await refused
    is running
    announce doomed
    await never
}

bob() {
    serve "$daemon"
    await formatted
    start_libvirt
    await running
    refused "Failed to acquire lock" virsh start vm
    announce refused

    await ada-died
    say "the other host has died"
    eventually virsh start vm
    say "its domain runs here"
    holds 2

    say "this host loses the disk"
    echo offline >"/sys/block/$(readlink /dev/disk0)/device/state"
    eventually is "shut off"
    say "its domain is $(virsh domstate --reason vm)"
    # By libvirt's own helper, and not by a signal.
    is "shut off (destroyed)"
}

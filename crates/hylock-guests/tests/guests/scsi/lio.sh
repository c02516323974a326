# The kernel's SCSI target.
T=/sys/kernel/config/target
modprobe -a target_core_file crc32c_generic
mount -t configfs none /sys/kernel/config
# A registration that outlasts a loss of power is kept here.
mkdir -p /var/target/pr

# lun NAME: makes a disk of 16 MiB, and prints its folder.
lun() {
    local folder=$T/core/fileio_0/$1
    mkdir -p "$folder"
    echo "fd_dev_name=/run/$1.lun,fd_dev_size=$((16 << 20))" >"$folder/control"
    cksum <<<"$1" | cut -d ' ' -f 1 >"$folder/wwn/vpd_unit_serial"
    echo 1 >"$folder/enable"
    echo "$folder"
}

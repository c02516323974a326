space=/dev/disk0 data=/dev/disk1 unfenced=/dev/disk2 other_space=/dev/disk3
export data unfenced

# stamp DISK: writes this machine's name to the first sector. stamp_on DISK: reads it.
stamp() { echo $HOSTNAME | dd of="$1" bs=512 conv=sync oflag=direct status=none; }
stamp_on() { dd if="$1" bs=512 count=1 iflag=direct status=none | tr -d '\0'; }
export -f stamp announce
export LAB

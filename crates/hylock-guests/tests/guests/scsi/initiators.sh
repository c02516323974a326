# Three initiators on this one machine, each of which sees the disks "locks" and "data".
modprobe -a tcm_loop dm_multipath dm_round_robin
export DM_DISABLE_UDEV=1
luns=("$(lun locks)" "$(lun data)")
for i in 1 2 3; do
    portal=$T/loopback/naa.500140500000000$i/tpgt_1
    mkdir -p $portal/lun/lun_{0,1}
    echo naa.500140510000000$i >$portal/nexus
    for n in 0 1; do ln -s "${luns[n]}" $portal/lun/lun_$n/disk; done
done
eventually test -b /dev/sdf
locks=(/dev/sda /dev/sdc /dev/sde) data=(/dev/sdb /dev/sdd /dev/sdf)

# Serves one disk over iSCSI.
modprobe -a virtio_net iscsi_target_mod
ip addr add 10.0.2.15/24 dev eth0
ip link set eth0 up
portal=$T/iscsi/iqn.2000-01.test:data/tpgt_1
mkdir -p $portal/lun/lun_0 $portal/np/10.0.2.15:3260
ln -s "$(lun data)" $portal/lun/lun_0/data
for setting in authentication=0 generate_node_acls=1 cache_dynamic_acls=1 demo_mode_write_protect=0; do
    echo "${setting#*=}" >"$portal/attrib/${setting%=*}"
done
echo 1 >$portal/enable
announce serving
await finished

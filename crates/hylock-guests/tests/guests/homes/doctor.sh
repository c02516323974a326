modprobe -a dm_multipath dm_round_robin dm_snapshot loop
modprobe i6300esb heartbeat=2
name=$(readlink $lun)
hylock format $lun "${small_space[@]}"

doctor 0 "/dev/$name"
has '^ok +watchdog +/dev/watchdog0 is "i6300ESB timer", inactive' $report
has '^note +path' $report
has '^note +allocation +the LUN is thin' $report
has '^ok +write-cache' $report

echo 'write through' >"/sys/block/$name/queue/write_cache"
doctor 0 $lun
has '^WARNING +write-cache' $report
echo 'write back' >"/sys/block/$name/queue/write_cache"

hylock format $spare "${small_space[@]}" --sector-size 512
doctor 0 $spare
has '^WARNING +sector-size' $report

say 'layers with a memory of their own'
cached=$(losetup --find --show $lun)
doctor 1 "$cached"
has "^FAILURE +device .* through this machine's cache" $report
has '^note +writing +nothing was written' $report
losetup --direct-io=on "$cached"
doctor 0 "$cached"
losetup --detach "$cached"

dmsetup create snapshot --table "0 65536 snapshot $lun $spare N 8"
dmsetup create above --table '0 65536 linear /dev/mapper/snapshot 0'
doctor 1 /dev/mapper/above
has '^FAILURE +device +dm-0 is a snapshot' $report
dmsetup remove above snapshot

say 'multipath'
dmsetup create san --uuid mpath-san --table \
    "0 65536 multipath 1 queue_if_no_path 0 1 1 round-robin 0 1 1 $lun 1"
doctor 0 $lun
has '^WARNING +multipath .* only one path' $report
echo 90 >/sys/module/dm_multipath/parameters/queue_if_no_path_timeout_secs
doctor 0 /dev/mapper/san
has '^ok +multipath .* for 90s' $report

say 'storage that hangs'
dmsetup message san 0 fail_path "/dev/$name"
hylock doctor /dev/mapper/san --wait 1 >$report &
eventually grep -q '^FAILURE *latency .* has not answered' $report
dmsetup message san 0 reinstate_path "/dev/$name"
exits 1 wait $!

has inactive /sys/class/watchdog/watchdog0/state

# Guest a has the ext4 and serves it over NFS. Guest b has the XFS.
on a && kind=ext4 || kind=xfs
mkdir /run/local /run/nfs3 /run/nfs4 /run/soft
modprobe -a crc32c_generic $kind nfsv3 nfsv4
mount -t $kind "${!kind}" /run/local
hylock format /run/local/locks "${small_space[@]}"
start_daemon
(host=a && contend $kind /run/local/locks) &
(host=b && contend $kind /run/local/locks)
wait $!

serve() {
    exportfs -o rw,sync,no_root_squash,no_subtree_check,fsid=0 192.0.2.0/24:/run/local
    rpc.nfsd --grace-time 10 --lease-time 10 4
}
# The server forgets its clients, its cache of replies and its cache of the file.
restart_server() {
    on a || return 0
    rpc.nfsd 0
    exportfs -ua
    echo 3 >/proc/sys/vm/drop_caches
    sleep 3
    serve
}
if on a; then
    modprobe nfsd
    mount -t nfsd nfsd /proc/fs/nfsd
    mkdir -p /run/rpcbind
    rpcbind
    serve
    rpc.mountd
fi
meet serving

mount -t nfs -o vers=3,nolock 192.0.2.1:/run/local /run/nfs3
on a || hylock format /run/nfs3/three "${small_space[@]}"
meet formatted
contend nfs3 /run/nfs3/three restart_server

# The server's own host uses the file itself, and made it with the sectors of its own disk.
space=/run/local/locks
if on b; then
    mount -t nfs -o vers=4.2 192.0.2.1:/ /run/nfs4
    space=/run/nfs4/locks
fi
contend nfs4 $space restart_server

say 'the doctors meet'
doctor 0 $space --pair --wait 5m
has '^ok +pair' $report
if on b; then
    has '^ok +file-system +NFS' $report
    hylock format /run/nfs4/hasty --hosts 1 --locks 1 --ride-through 10s
    doctor 0 /run/nfs4/hasty
    has '^WARNING +nfs .* its lease of 10s' $report

    mount -t nfs -o vers=3,nolock,soft 192.0.2.1:/run/local /run/soft
    doctor 1 /run/soft/three
    has '^FAILURE +nfs .* soft' $report
    exits 74 hylock run /run/soft/three job -- true 2>$report
    has 'soft NFS mount' $report
    exits 74 hylock format /run/soft/new "${small_space[@]}" 2>$report
    has '"/run/soft/new".*soft NFS mount' $report
    hylock status /run/soft/three >/dev/null

    modprobe loop
    doctor 1 "$(losetup --find --show /run/nfs4/locks)"
    has "^FAILURE +device .* through this machine's cache" $report
fi
meet finished

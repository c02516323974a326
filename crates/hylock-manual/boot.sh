# Process 1 of a machine: boot.sh NAME FOLDER SHARED CHECKOUT BUILT [KEPT...], in new namespaces. It
# sees this computer's root file system and the KEPT folders, but what it writes outside /shared goes
# when it does.
set -euo pipefail
name=$1 folder=$2 shared=$3 checkout=$4 built=$5
cd "$folder"
umask 022

# overlay LOWER LAYER TARGET
overlay() {
    mkdir -p "$2"/{upper,work} "$3"
    mount -t overlay -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" overlay "$3"
}

mkdir memory scratch
mount -t tmpfs tmpfs memory
overlay / memory root
for place in dev run var/lib/hylock etc/hylock; do
    mkdir -p root/$place
    mount -t tmpfs -o mode=755 tmpfs root/$place
done
mkdir -p root/{shared,opt/built,old,dev/{mapper,shm}}
chmod 1777 root/dev/shm scratch
cp -a /dev/{null,zero,random,urandom,tty,fd,stdin,stdout,stderr} root/dev
mount -t proc proc root/proc
mount -t sysfs -o ro sysfs root/sys
# These are on a disk, so that lockspaces have direct I/O.
mount --bind "$shared" root/shared
mount --bind scratch root/var/tmp
overlay "$checkout" checkout "root$checkout"
mount --bind -o ro "$built" root/opt/built
for kept in "${@:6}"; do mount --mkdir --bind -o ro "$kept" "root$kept"; done

cd root
pivot_root . old
umount --lazy /old
ln -sf /opt/built/hylock /usr/local/bin/hylock
echo "$name" >/proc/sys/kernel/hostname

# bash reaps orphans meanwhile. The end of its input ends the machine, even if the test is killed.
echo ready
read -r _

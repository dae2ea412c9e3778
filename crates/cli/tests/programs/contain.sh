#!/bin/bash
# Runs a command under Podman, in the current folder, on an overlay root that borrows this machine's /usr.
# Usage, as root: contain.sh MEMLINE [PODMAN_OPTIONS...] -- COMMAND...
set -eu
if [ "$1" != --private ]; then
    exec unshare --mount bash "$0" --private "$@"
fi
memline=$2
shift 2
options=()
while [ "$1" != -- ]; do
    options+=("$1")
    shift
done
shift

# Podman's own state goes with this mount namespace.
mount -t tmpfs state /run
# crun does not support a machine that mounts both versions of cgroups.
if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
cd /run
mkdir -p lower/{etc,tmp,usr,var/tmp,work,opt/bin,root} upper scratch merged lock
chmod 1777 lower/tmp lower/var/tmp
for link in /bin /sbin /lib /lib32 /lib64; do
    if [ -e $link ]; then ln -s usr$link lower$link; fi
done
cp -a /etc/{alternatives,group,ld.so.cache,passwd} lower/etc
mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=scratch merged
cd "$OLDPWD"
mount -t tmpfs locks /dev/shm

exec podman --root /run/storage --runroot /run/running --tmpdir /run/podman --network-config-dir /run/networks --storage-driver vfs \
    --runtime crun --events-backend none --cgroup-manager cgroupfs \
    run --rm --network none --cgroups disabled --log-driver none --workdir /work \
    --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 -v /usr:/usr:ro -v "$memline:/opt/bin/memline:ro" -v "$PWD:/work" -e PATH=/opt/bin:/usr/bin \
    "${options[@]}" --rootfs /run/merged "$@"

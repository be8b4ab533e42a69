#!/busybox sh
# A guest's first process: makes the host's files its root, runs the job's script and powers off.
set -e
/busybox mkdir /bin /host /memory /guest /job
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $share,ro,cache=loose host /host
mount -t tmpfs -o size=75% memory /memory
mount -t 9p -o $share job /job

# Puts a folder of the host at a place in the guest. What is written there stays in memory.
overlay() {
    layers=$(mktemp -d -p /memory)
    mkdir -p "$layers/changes" "$layers/work" "/guest$2"
    mount -t overlay -o "lowerdir=/host$1,upperdir=$layers/changes,workdir=$layers/work" root "/guest$2"
}
overlay "$(cat /job/root)" /
while read -r folder; do overlay "$folder" "$folder"; done </job/shared

cd /guest
mkdir -p .guest/job .guest/host
cp /busybox .guest/
mount --move /job .guest/job
mount --bind /host .guest/host
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t securityfs securityfs sys/kernel/security
mount -t devtmpfs devtmpfs dev
mkdir -p dev/pts dev/shm
mount -t devpts devpts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
ip link set lo up
hostname guest

# Through cat, the script sees no terminal. A process that it leaves behind may hold the pipe open,
# so cat gets a few seconds to finish. The last stty waits for the port to drain.
exec switch_root /guest /bin/bash -c '
    exec 3<>"$(cat /.guest/job/port)"
    /.guest/busybox stty raw -echo <&3
    exec 4> >(cat >&3)
    bash /.guest/job/script </dev/null >&4 2>&1 3>&- 4>&-
    echo $? >/.guest/job/status
    exec 4>&-
    timeout 5 tail --pid=$! --sleep-interval=0.1 -f /dev/null
    /.guest/busybox stty sane <&3
    /.guest/busybox poweroff -f'

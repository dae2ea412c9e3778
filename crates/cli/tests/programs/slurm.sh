#!/bin/bash
# Runs the script $1 on a Slurm cluster of one node, whose files are in ./slurm. It needs root. The daemons have
# network and pid namespaces of their own, so they only listen on loopback, and end with the script.
set -eu
if [ $$ != 1 ]; then exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" "$@"; fi
ip link set lo up
# glibc's getaddrinfo, as Slurm calls it, gives nothing unless there is an address besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost
home=$PWD/slurm
mkdir -m 755 "$home" "$home/state" "$home/spool"
cat >"$home/slurm.conf" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
LaunchParameters=use_interactive_step
SlurmdParameters=config_overrides
MessageTimeout=60
NodeName=localhost NodeAddr=127.0.0.1 CPUs=32 RealMemory=1000 State=IDLE
PartitionName=all Nodes=ALL Default=YES
END
export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin
mungekey --keyfile "$home/munge.key"
munged --force --socket "$home/munge.socket" --key-file "$home/munge.key" --log-file "$home/munge.log" \
    --pid-file "$home/munge.pid" --seed-file "$home/munge.seed"
slurmctld
slurmd
until [ "$(sinfo --noheader --format %t)" = idle ]; do sleep 0.05; done
bash "$1"

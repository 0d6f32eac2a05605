#!/usr/bin/env bash
# Run a one-node Slurm on loopback, with all its state in the folder $1, until this script is stopped.
# Needs root and Debian's packages: apt-get install slurmctld slurmd slurm-client munge
set -euo pipefail
state=$1
mkdir -p "$state/controller" "$state/node"
trap 'kill $(jobs -p); wait' EXIT

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" &

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1 RealMemory=4000
PartitionName=low Nodes=localhost PriorityTier=1 Default=YES
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF
sleep 1
slurmctld -D &
slurmd -D -N localhost &
wait

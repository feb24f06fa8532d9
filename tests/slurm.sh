#!/usr/bin/env bash
# Runs a tiny study through a real one-host Slurm, and compares it with a local run. Usage: ./run tests/slurm.sh
# Needs root and Debian's slurm-wlm, munge and iproute2. The daemons live in namespaces of their own, with only a
# loopback device and a private /etc/slurm and /run, so they cannot reach or disturb a real cluster and end with the script.
set -euo pipefail
if [ "${1:-}" != inside ]; then
    exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" inside
fi
tests=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'status=$?; [ $status = 0 ] || tail -n 20 /run/slurm*.log; scontrol shutdown || true; rm -rf "$work"' EXIT

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # name look-ups fail on a host whose only address is 127.0.0.1
mount -t tmpfs tmpfs /etc/slurm
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/munge /run/slurmctld /run/slurmd
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MinJobAge=3600
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
SlurmctldLogFile=/run/slurmctld.log
SlurmdLogFile=/run/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
mungekey --create --keyfile /run/munge/key
munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
slurmctld
slurmd
for _ in $(seq 30); do
    [ "$(sinfo --noheader --format %T)" = idle ] && break
    sleep 1
done

cd "$work"
export EQUALBITS_DATA=$work/cache
PYTHONPATH=$tests python -c 'import tiny; tiny.save_images("images.npz")'
cat >study.yml <<STUDY
seeds: [1, 2]
data: images.npz
network: {epochs: 1}
training: {epochs: 1}
arms: [TOPK@64, BOT@64]
min_dev_accuracy: 0
STUDY
timeout 900 equalbits run study.yml --out cluster --cores 2 --executor slurm --slurm-status-command squeue \
    --slurm-init-seconds-before-status-checks 3 --seconds-between-status-checks 3
jobs=$(squeue --noheader --states COMPLETED | wc -l)
equalbits run study.yml --out local --cores 2 >/dev/null
python -c 'import pandas, sys
ours, theirs = (pandas.read_csv(f"{run}/arms.csv").drop(columns="client_ms") for run in ("cluster", "local"))
sys.exit(not ours.equals(theirs))'
[ "$jobs" = 10 ] # four notebooks for each seed, and two for the study
echo "Slurm ran $jobs jobs, and their numbers equal a local run's."

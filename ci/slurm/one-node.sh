#!/usr/bin/env bash
# A throw-away Slurm on this machine, for trying `--executor slurm`. It needs Debian's slurm-wlm and munge.
#
#     ci/slurm/one-node.sh start DIR && export SLURM_CONF=DIR/slurm.conf
#     ci/slurm/one-node.sh stop DIR
#
# It runs as the calling user, keeps all its state in DIR, and listens on loopback only. It claims 8 cores and one
# `gpu:h100` whatever the machine has. A job in the partition `urgent` preempts those in `cpu`.
set -euo pipefail
PATH=$PATH:/usr/sbin

usage() { echo "usage: $0 start|stop DIR" >&2; exit 2; }
[ $# = 2 ] || usage
dir=$(realpath -m "$2")
export SLURM_CONF=$dir/slurm.conf

# They lie below those that the kernel hands out, so no connection takes one before its daemon has started.
two_free_ports() {
    python3 - <<'PYTHON'
import contextlib, random, socket
taken = []
while len(taken) < 2:
    with contextlib.suppress(OSError):
        taken.append(socket.create_server(("127.0.0.1", random.randrange(20000, 32768))))
print(*(each.getsockname()[1] for each in taken))
PYTHON
}

# Slurm's daemons bind to the address of the host's name, so they get a name of their own if that is not loopback.
on_loopback() {
    if getent -s files ahostsv4 "$(hostname)" | grep -q '^127\.0\.0\.1 '; then
        "$@"
    else
        unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@"
    fi
}

start() {
    if [ -e "$dir/slurmctld.pid" ]; then echo "a Slurm was started in $dir already; stop it first" >&2; exit 1; fi
    mkdir -p "$dir"/{state,spool}
    (umask 077 && head -c 128 /dev/urandom > "$dir/munge.key")
    echo "Name=gpu Type=h100 File=/dev/null" > "$dir/gres.conf"
    ports=$(two_free_ports)
    cat > "$SLURM_CONF" <<CONF
ClusterName=one-node
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=${ports% *}
SlurmdPort=${ports#* }
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=30
MessageTimeout=60
MinJobAge=3600
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:h100:1
PartitionName=cpu Nodes=localhost Default=YES
PartitionName=gpu Nodes=localhost
PartitionName=urgent Nodes=localhost PriorityTier=10
CONF
    trap stop EXIT
    munged --force --key-file="$dir/munge.key" --socket="$dir/munge.socket" --pid-file="$dir/munged.pid" \
        --log-file="$dir/munged.log" --seed-file="$dir/munge.seed"
    on_loopback slurmctld -c
    on_loopback slurmd -c -N localhost
    for _ in $(seq 600); do
        if [ "$(sinfo --noheader --partition=cpu --format=%T)" = idle ]; then trap - EXIT; return; fi
        sleep 0.2
    done
    echo "the node did not come up; see the logs in $dir" >&2
    exit 1
}

stop() {
    if [ -e "$dir/slurmctld.pid" ] && scancel --user="$(id -un)"; then
        for _ in $(seq 100); do [ -n "$(squeue --noheader)" ] || break; sleep 0.2; done
    fi
    for daemon in slurmd slurmctld munged; do
        pid=$(cat "$dir/$daemon.pid" 2> /dev/null) || continue
        if [ "$(cat "/proc/$pid/comm" 2> /dev/null)" = "$daemon" ]; then
            kill "$pid"
            for _ in $(seq 100); do grep -qs '^State:\s*[^Z[:space:]]' "/proc/$pid/status" || break; sleep 0.1; done
        fi
        rm -f "$dir/$daemon.pid"
    done
}

case $1 in
    start) start ;;
    stop) stop ;;
    *) usage ;;
esac

#!/usr/bin/env bash
# Train on a Ray cluster that lives for one Slurm job. From the checkout, with `gmac` on the PATH:
#
#   sbatch cluster/slurm.sbatch Pong --steps 200M
#
# Two minutes before its time is up the job saves and requeues itself, and then carries on.
#
#SBATCH --job-name=gmac
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail

scripts=${GMAC_CHECKOUT:-$SLURM_SUBMIT_DIR}/cluster
mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")

# This job's own token, ports and temporary folder, since other jobs may share its machines.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
free_port() { python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])'; }
port=$(free_port)
export RAY_TMPDIR=/tmp/gmac-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
address=${hosts[0]}:$port

nodes=()
stop_nodes() { kill "${nodes[@]}" 2>/dev/null || true; wait; }
trap stop_nodes EXIT

start_node() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    "$scripts/node.sh" --num-cpus "$SLURM_CPUS_PER_TASK" "${@:2}" >/dev/null &
  nodes+=($!)
}

# The driver runs here, on the first host, beside the head.
start_node "${hosts[0]}" --head --port "$port" --include-dashboard false \
  --ray-client-server-port "$(free_port)"
for host in "${hosts[@]:1}"; do
  start_node "$host" --address "$address"
done

# Wait for every node, so that the learner lands on a GPU if any of them has one.
timeout 600 python "$scripts/await_nodes.py" "${#hosts[@]}" --address "$address"

gmac train --out "runs/slurm-$SLURM_JOB_ID" "$@" --address "$address" --resume &
driver=$!
requeue() {
  trap - TERM
  kill "$driver"
  wait "$driver" || true
  stop_nodes # Left to Slurm's SIGTERM, each would take half a minute.
  scontrol requeue "$SLURM_JOB_ID"
  exit
}
trap requeue USR1
trap 'kill "$driver"; wait "$driver"' TERM
wait "$driver"

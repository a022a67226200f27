#!/usr/bin/env bash
# Run one Ray node in the foreground. Ending this script ends that node and no other.
#
#   node.sh --head --port 6379 [ray start options]
#   node.sh --address HEAD:6379 [ray start options]
#
# Every node and driver needs the same token, in RAY_AUTH_TOKEN or in ~/.ray/auth_token.
set -euo pipefail

export RAY_AUTH_MODE=token RAY_worker_niceness=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
# gRPC's fork handlers can crash the process that Ray starts for each ray:// client.
export GRPC_ENABLE_FORK_SUPPORT=0
# Ports that are otherwise fixed, so that several nodes can share a machine.
export AUTOSCALER_METRIC_PORT=0 DASHBOARD_METRIC_PORT=0
ports=(--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0)

# A head asks cloud metadata addresses where it is, unless its home holds this file. So it gets
# a scratch home that has the file and mirrors the real one.
if [[ " $* " == *" --head "* && ! -e ~/ray_bootstrap_config.yaml ]]; then
  home=$(mktemp -d)
  trap 'rm -rf "$home"' EXIT
  find "$HOME/" -mindepth 1 -maxdepth 1 -exec ln -s -t "$home" {} +
  echo '{}' >"$home/ray_bootstrap_config.yaml"
  export HOME=$home
fi

ray start --block "${ports[@]}" "$@" &
node=$!
trap 'kill "$node"; wait "$node"' INT TERM
wait "$node"

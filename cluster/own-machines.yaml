# Machines that you can reach by SSH, on a private network. docs/clusters.md has the commands.
# Each needs python3.14 with venv, and make, rsync and tmux.
cluster_name: gmac

provider:
  type: local
  head_ip: 10.0.0.1 # Replace these with your machines' private addresses.
  worker_ips: [10.0.0.2, 10.0.0.3]
max_workers: &machines 3 # The number of addresses above, the head's included.

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/gmac # The head gets a copy, with which it starts the other machines.

# The checkout goes to every machine, and so does Ray's token.
file_mounts:
  ~/gmac-dist: .
rsync_exclude: ["**/.git", "**/.venv", "/runs"]

setup_commands: &setup
  - make -C ~/gmac-dist install-training
  - grep -q gmac-dist ~/.bashrc || sed -i '1i source ~/gmac-dist/.venv/bin/activate' ~/.bashrc

head_start_ray_commands:
  - python ~/gmac-dist/cluster/record_head.py
  - >-
    ulimit -Sn hard; RAY_AUTH_MODE=token RAY_worker_niceness=0 GRPC_ENABLE_FORK_SUPPORT=0
    ray start --head --port 6379 --dashboard-host 127.0.0.1 --disable-usage-stats
    --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ulimit -Sn hard; RAY_AUTH_MODE=token RAY_worker_niceness=0 ray start --address $RAY_HEAD_IP:6379

# Ray's autoscaler counts the head as a worker, and would leave one machine unused. Only a node type
# that is written out may ask for more workers than there are worker_ips.
head_node_type: local.cluster.node
available_node_types:
  local.cluster.node: { min_workers: *machines, max_workers: *machines, node_config: {}, resources: {} }
# Ray fills in no defaults for such a file.
head_setup_commands: *setup
worker_setup_commands: *setup
initialization_commands: []
cluster_synced_files: []
file_mounts_sync_continuously: false
docker: {}

# Machines that you can reach by SSH, on a private network. From the checkout:
#
#   ray up cluster/own-machines.yaml
#   ray exec cluster/own-machines.yaml --tmux 'gmac train Pong --address auto --out runs/pong'
#
# Each needs Python 3.11 or later, in the same version, with venv and make.
cluster_name: gmac

provider:
  type: local
  head_ip: 10.0.0.1 # Replace these with your machines' private addresses.
  worker_ips: [10.0.0.2, 10.0.0.3]

auth:
  ssh_user: ubuntu

# The checkout and the token go to every machine. Make the token with `ray get-auth-token --generate`.
file_mounts:
  ~/gmac-dist: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.venv", "**/runs"]

setup_commands:
  - make -C ~/gmac-dist install
  - grep -q gmac-dist ~/.bashrc || sed -i '1i source ~/gmac-dist/.venv/bin/activate' ~/.bashrc

head_start_ray_commands:
  - >-
    ulimit -Sn hard; RAY_AUTH_MODE=token RAY_worker_niceness=0 GRPC_ENABLE_FORK_SUPPORT=0
    ray start --head --port 6379 --dashboard-host 127.0.0.1 --disable-usage-stats
    --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ulimit -Sn hard; RAY_AUTH_MODE=token RAY_worker_niceness=0 ray start --address $RAY_HEAD_IP:6379

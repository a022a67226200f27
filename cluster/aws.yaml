# A small head, one GPU node for the learner, and spot CPU nodes that come and go with demand.
# docs/clusters.md has the commands.
#
# The launcher's security group admits SSH, and other traffic only between these machines.
cluster_name: gmac
max_workers: 9
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # It runs the driver, and keeps the run folder.
    node_config:
      InstanceType: m7i.xlarge
      # Ubuntu 24.04 with NVIDIA's driver, in whichever region is set above.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 150, VolumeType: gp3 } }
  learner:
    min_workers: 0
    max_workers: 1
    resources: { CPU: 16, GPU: 1 }
    node_config:
      InstanceType: g6.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
  spot:
    min_workers: 0
    max_workers: 8
    resources: { CPU: 16 }
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: { MarketType: spot }

# The checkout goes to every machine, and so does Ray's token.
file_mounts:
  ~/gmac-dist: .
rsync_exclude: ["**/.git", "**/.venv", "/runs"]

setup_commands:
  - >-
    sudo apt-get -o DPkg::Lock::Timeout=300 update &&
    sudo apt-get -o DPkg::Lock::Timeout=300 install -y python3-venv make tmux
  # Ubuntu 24.04 has Python 3.12. uv fetches the one in .python-version, and checks its hash.
  - python3 -m venv ~/.uv && ~/.uv/bin/pip install --quiet uv==0.13.8
  - >-
    cd ~/gmac-dist && ~/.uv/bin/uv python install --no-bin &&
    make install-training PYTHON="$(~/.uv/bin/uv python find --system --managed-python)"
  - grep -q gmac-dist ~/.bashrc || sed -i '1i source ~/gmac-dist/.venv/bin/activate' ~/.bashrc
head_setup_commands:
  - pip install boto3

head_start_ray_commands:
  - >-
    ulimit -Sn hard; RAY_AUTH_MODE=token RAY_worker_niceness=0 GRPC_ENABLE_FORK_SUPPORT=0
    ray start --head --port 6379 --dashboard-host 127.0.0.1 --disable-usage-stats
    --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ulimit -Sn hard; RAY_AUTH_MODE=token RAY_worker_niceness=0 ray start --address $RAY_HEAD_IP:6379

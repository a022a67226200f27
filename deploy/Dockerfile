# From the checkout:
#
#   docker build -f deploy/Dockerfile -t gmac-dist:cpu .
#   docker build -f deploy/Dockerfile -t gmac-dist:cuda --build-arg TORCH=cu130 .
#
# PyTorch's CUDA wheels bring their own libraries, so the host needs only NVIDIA's driver.
FROM python:3.14-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

ARG TORCH=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/opt/gmac-dist/constraints.txt
COPY constraints.txt /opt/gmac-dist/
RUN pip install torch --extra-index-url "https://download.pytorch.org/whl/$TORCH"
COPY . /opt/gmac-dist
RUN pip install /opt/gmac-dist

RUN useradd --create-home --uid 1000 gmac && install -d -o gmac /runs
USER 1000
# Without this file, a Ray head asks cloud metadata addresses where it is.
RUN echo '{}' >~/ray_bootstrap_config.yaml
ENV RAY_AUTH_MODE=token RAY_worker_niceness=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
# gRPC's fork handlers can crash the process that Ray starts for each ray:// client.
ENV GRPC_ENABLE_FORK_SUPPORT=0
WORKDIR /runs
CMD ["gmac", "doctor"]

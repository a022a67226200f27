# Gives the head, and so the learner, a GPU. Needs the NVIDIA Container Toolkit.
services:
  head:
    image: gmac-dist:cuda
    build:
      args: { TORCH: cu130 }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
  worker:
    image: gmac-dist:cuda
  train:
    image: gmac-dist:cuda

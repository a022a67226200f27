"""How much of its GPU a process uses. On the CPU, nothing."""

import pynvml
import torch


def peak_memory_mb(device: torch.device) -> float:
    return torch.cuda.max_memory_reserved(device) / 2**20 if device.type == "cuda" else 0.0


def busy_share(device: torch.device) -> float:
    """The share of the driver's last sampling period in which any process ran a kernel."""
    if device.type != "cuda":
        return 0.0
    try:
        return torch.cuda.utilization(device) / 100
    except (pynvml.NVMLError, RuntimeError):  # A partitioned GPU does not tell.
        return 0.0

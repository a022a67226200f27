"""What each critic costs on the paper's Atari network: parameters, FLOPs and time."""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from gmac_dist.algorithms.base import Batch, Outputs
from gmac_dist.algorithms.ppo import PPO
from gmac_dist.config import Request
from gmac_dist.engine.capture import captured
from gmac_dist.envs.single_atari import STACK_SHAPE
from gmac_dist.envs.spaces import Spaces
from gmac_dist.machine import cpu_name, usable_cores
from gmac_dist.networks.model import ActorCritic
from gmac_dist.networks.threads import cpu_threads
from gmac_dist.run.pages import as_text

BATCH, ACTIONS = 128, 4
_MEGA, _GIGA = 2**20, 2**30  # As the published table counts them.
_WARM_UP_CALLS, _TIMED_ROUNDS, _CALLS_PER_ROUND = 4, 7, 3


class Published(NamedTuple):
    name: str
    parameters: float
    inference: float
    update: float


# From the authors' ICML 2021 talk.
PUBLISHED = {
    "scalar": Published("PPO", 0.44, 1.73, 5.19),
    "iqac": Published("IQAC", 0.52, 2.98, 12.98),
    "iqac-e": Published("IQAC-E", 0.52, 2.98, 8.98),
    "gmac": Published("GMAC", 0.44, 1.73, 5.27),
}


class Workload:
    """One batch of made-up Atari samples, through the modules that training uses."""

    def __init__(self, critic: str, device: str) -> None:
        request = Request.parse({"env": "Breakout", "preset": "paper", "critic": critic})
        settings = request.resolve(device, images=True, atari=True)
        spaces = Spaces(Box(0, 255, STACK_SHAPE, np.uint8), Discrete(ACTIONS))
        self.model = ActorCritic.seeded(spaces, settings).place(device, "auto")
        self._algorithm = PPO(self.model, settings)
        generator = torch.Generator().manual_seed(0)
        shapes = {"scalar": (2,), "gmac": (2, settings.particles)}
        fields = (
            torch.randint(256, (BATCH, *spaces.layout.shape), generator=generator).byte(),
            torch.randint(ACTIONS, (BATCH,), generator=generator),
            *(-torch.rand(4, BATCH, generator=generator)),
            torch.rand(BATCH, *shapes.get(critic, (2, settings.quantiles)), generator=generator),
            torch.zeros(BATCH, 0),
            torch.zeros(BATCH, dtype=torch.bool),
            torch.zeros(BATCH, 0, dtype=torch.bool),
        )
        self._batch = Batch(*(field.to(device) for field in fields))
        self._keys = torch.arange(BATCH, device=device)
        with torch.no_grad():
            self._features = self.model(self._batch.observations)

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    @torch.no_grad()
    def inference(self) -> None:
        features = self.model(self._batch.observations)
        self.model.actor.evaluate_actions(features, self._batch.actions)
        self.model.critic(features, self._keys)

    def update(self) -> None:
        loss = self._algorithm.loss(self._batch, Outputs(self.model, self._batch, 1))
        torch.autograd.grad(loss, list(self.model.parameters()))

    def critic_update(self) -> None:
        """The part of `update` that lies beyond the shared torso."""
        features = self._features.detach().requires_grad_()
        loss = self.model.critic.loss(features, self._batch.targets).mean()
        torch.autograd.grad(loss, [features, *self.model.critic.parameters()])


def flops(work: Callable[[], None]) -> int:
    """Counts matrix products and convolutions, at two FLOPs for each multiply-add."""
    with cpu_threads(1), FlopCounterMode(display=False) as counter:  # It sees only this thread.
        work()
    return counter.get_total_flops()


def milliseconds(work: Callable[[], None], model: ActorCritic) -> float:
    """The median time of one call. On a GPU it runs as a CUDA graph, as in training."""

    def step() -> tuple[Tensor, ...]:
        work()
        return ()

    call = captured(step, model)

    def timed(calls: int) -> float:
        began = perf_counter()
        for _ in range(calls):
            call()
        torch.get_device_module(model.device).synchronize()
        return 1000 * (perf_counter() - began) / calls

    timed(_WARM_UP_CALLS)
    return median(timed(_CALLS_PER_ROUND) for _ in range(_TIMED_ROUNDS))


def study_cost() -> str:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    counts, times = [], []
    with cpu_threads(usable_cores()):
        for critic, published in PUBLISHED.items():
            workload = Workload(critic, device)
            inference, update = (flops(w) / _GIGA for w in (workload.inference, workload.update))
            counts.append(
                {
                    "method": published.name,
                    "parameters": f"{workload.parameters:,}",
                    "in M": f"{workload.parameters / _MEGA:.2f} ({published.parameters})",
                    "inference G": f"{inference:.2f} ({published.inference})",
                    "update G": f"{update:.2f} ({published.update})",
                }
            )
            parts = {
                "inference": workload.inference,
                "update": workload.update,
                "update beyond the torso": workload.critic_update,
            }
            measured = {n: f"{milliseconds(w, workload.model):.2f}" for n, w in parts.items()}
            times.append({"method": published.name} | measured)
    hardware = (
        torch.cuda.get_device_name()
        if device == "cuda"
        else f"{usable_cores()} cores of {cpu_name()}"
    )
    precision = str(workload.model.torso_dtype).removeprefix("torch.")
    return (
        f"A batch of {BATCH} Atari observations, {ACTIONS} actions. M is 2^20, and G 2^30 FLOPs.\n"
        f"Published figures are in brackets.\n\n{as_text(counts)}\n\n"
        "An update is a forward and a backward pass. The published figures take about three\n"
        "inferences for that, but the first convolution needs no gradient for its input.\n"
        "PyTorch also counts only matrix products and convolutions, and so not the losses.\n\n"
        f"Milliseconds on {hardware}, with the torso in {precision}:\n\n{as_text(times)}"
    )

"""What a configuration could do at best: its environment alone, and its network alone.

Both are in agent steps per second on all cores. They run in forked processes, so this one stays
free of threads.
"""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

from gmac_dist.algorithms.job import RandomPlay
from gmac_dist.algorithms.rollout import made_up_rollout, stack_frames
from gmac_dist.algorithms.train import job_for, task_for
from gmac_dist.config import Request
from gmac_dist.engine.capture import CALLS_UNTIL_CAPTURED, captured
from gmac_dist.machine import keep_freed_memory, usable_cores
from gmac_dist.networks.threads import set_cpu_threads
from gmac_dist.selfplay.job import GameJob
from gmac_dist.selfplay.players import Match, play_out, random_player
from gmac_dist.selfplay.settings import GameRequest

SECONDS = 0.5


def limits(values: dict, steps_per_update: float) -> tuple[float, float]:
    cores = usable_cores()
    if "game" in values:
        return sum(_at_once(cores, _rules_alone, values)), sum(
            _at_once(cores, _evaluator_alone, values)
        )
    environment = sum(_at_once(cores, _environment_alone, values))
    acting = sum(_at_once(cores, _acting_alone, values))
    learning = max(_at_once(1, _learning_alone, values, steps_per_update, n)[0] for n in {1, cores})
    return environment, 1 / (1 / acting + 1 / learning)


def _at_once(processes: int, measure: Callable, *arguments) -> list[float]:
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(processes, context, _prepare, (context.Barrier(processes),)) as pool:
        return [
            task.result() for task in [pool.submit(measure, *arguments) for _ in range(processes)]
        ]


def _prepare(barrier) -> None:
    global _all_ready
    _all_ready = barrier
    keep_freed_memory()
    torch.set_num_threads(1)


def _calls_per_second(work: Callable[[], object]) -> float:
    for _ in range(CALLS_UNTIL_CAPTURED):
        work()
    _all_ready.wait()
    began, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SECONDS:
        work()
        calls += 1
    return calls / elapsed


def _job(values: dict):
    request = Request.parse(values)
    return job_for(request, task_for(request), "cpu")


def _share(job) -> int:
    return max(1, job.settings.envs // usable_cores())


def _environment_alone(values: dict) -> float:
    run = RandomPlay(job := _job(values), _share(job), threads=1)
    _all_ready.wait()
    return run.steps_per_second(2 * SECONDS)


def _forward(rule, count: int, length: int = 1) -> Callable[[], torch.Tensor]:
    """The torso and both heads, on made-up observations."""
    blank, model = made_up_rollout(rule.model, rule.task, rule.settings), rule.model
    one = stack_frames(torch.tensor(blank.frames[:, :1]), torch.tensor(blank.ages[:, :1]))[0]
    observations = (
        torch.randint(256, (count, *one.shape[1:])).to(one.dtype)
        if one.dtype == torch.uint8
        else torch.randn(count, *one.shape[1:])
    )
    keys, lstm_state = torch.arange(count), torch.zeros(count // length, model.lstm_state_size)
    episode_starts = torch.zeros(length, count // length, dtype=torch.bool)

    def forward() -> torch.Tensor:
        features = model(observations)
        if model.lstm:
            features = model.unroll(
                features.unflatten(0, episode_starts.shape), lstm_state, episode_starts
            )[0].flatten(0, 1)
        return model.actor.logits(features).sum() + model.predict(features, keys).sum()

    return forward


@torch.no_grad()
def _acting_alone(values: dict) -> float:
    rule = (job := _job(values)).update_rule("cpu")
    forward = _forward(rule, _share(job))
    return _share(job) * _calls_per_second(captured(lambda: (forward(),), rule.model))


def _learning_alone(values: dict, steps_per_update: float, threads: int) -> float:
    """A forward pass, a backward pass and an optimiser step for each minibatch, with no loss."""
    set_cpu_threads(threads)
    rule, settings = (job := _job(values)).update_rule("cpu"), job.settings
    size = round(min(settings.minibatch or steps_per_update, steps_per_update))
    forward = _forward(rule, size, settings.rollout if settings.lstm else 1)

    def step() -> tuple[torch.Tensor]:
        forward().backward()
        return (rule.optimizer.step(),)

    rule.optimizer.lr.zero_()
    return size * _calls_per_second(captured(step, rule.model)) / settings.epochs


def _rules_alone(values: dict) -> float:
    """Every simulation makes one move."""
    job, generator, lengths = GameJob.of(GameRequest.parse(values)), np.random.default_rng(0), []

    def play() -> None:
        play_out(
            games := [Match(job.game.start(), generator, [random_player] * 2) for _ in range(32)]
        )
        lengths.append(sum(len(match.state.history()) for match in games))

    return _calls_per_second(play) * np.mean(lengths) / job.settings.simulations


def _evaluator_alone(values: dict) -> float:
    """A forward pass per simulation, and about three each time that a position is trained on."""
    job = GameJob.of(GameRequest.parse(values))
    reader, boards = (
        job.team("cpu").readers["zero"],
        job.game.encode([job.game.start()] * _share(job)),
    )
    passes = job.settings.simulations + 3 * job.settings.reuse
    return _share(job) * _calls_per_second(lambda: reader(boards)) / passes

"""Settings that are each fine on their own, and make no sense together."""

from collections.abc import Iterator

from gmac_dist.config.settings import Resources, Settings


def method_conflicts(settings: Settings) -> Iterator[str]:
    yield from _of_batches(settings)
    yield from _of_targets(settings)
    yield from _of_networks(settings)


def machine_conflicts(envs: int, resources: Resources) -> Iterator[str]:
    workers = resources.workers
    if workers and workers > envs:
        yield (
            f"{workers} workers cannot share {envs} environments. Raise --envs or lower --workers."
        )
    if resources.straggler_delay and workers is not None and max(resources.stragglers) >= workers:
        yield (
            f"Worker {max(resources.stragglers)} cannot be a straggler: there are "
            f"{workers} workers, counted from 0."
        )
    if workers == 0 and resources.address:
        yield "--workers 0 runs without Ray, so it cannot take --address."


def _of_batches(settings: Settings) -> Iterator[str]:
    gradients = settings.send == "gradients"
    if gradients and settings.schedule != "sync" and settings.minibatch_rounds:
        yield (
            "Gradient workers need --schedule sync for several epochs, minibatches or normalised "
            f"advantages, since every worker must join each round. Under {settings.schedule}, "
            "use --send rollouts, or --epochs 1 without the other two."
        )
    if settings.schedule == "pipelined" and settings.max_staleness == 0:
        yield "pipelined data is always one update old, so max_staleness cannot be 0."
    if settings.whole_episodes and settings.batch and settings.schedule != "async":
        yield (
            f"With whole episodes, a {settings.schedule} batch is one episode per environment, "
            "so it cannot be set in steps. Use --envs, and --batch none."
        )


def _of_targets(settings: Settings) -> Iterator[str]:
    target = settings.critic_target
    if not (settings.has_critic or settings.whole_episodes):
        yield (
            f"A {target} target bootstraps from the critic, and there is none. "
            "Use --critic-target monte-carlo."
        )
    if target == "n-step" and settings.n_step > settings.rollout:
        yield (
            f"A rollout of {settings.rollout} steps cannot hold a return of {settings.n_step}. "
            "Raise --rollout or lower --n-step."
        )


def _of_networks(settings: Settings) -> Iterator[str]:
    if settings.lstm and (settings.torsos == "separate" or settings.whole_episodes):
        yield (
            "An LSTM sits on a shared torso and trains on rollouts, which rules out trpo, "
            "reinforce, --torsos separate and --critic-target monte-carlo."
        )
    if settings.lstm and settings.minibatch and settings.minibatch < settings.rollout:
        yield (
            f"An LSTM trains on whole rollouts, so a minibatch of {settings.minibatch} "
            f"cannot hold one of {settings.rollout} steps. Raise --minibatch or lower --rollout."
        )

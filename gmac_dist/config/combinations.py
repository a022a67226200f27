"""Settings that are each fine on their own, and make no sense together."""

from collections.abc import Iterator

from gmac_dist.config.registry import ALGOS, GRADIENT_STEPS
from gmac_dist.config.settings import Resources, Settings


def method_conflicts(settings: Settings, images: bool) -> Iterator[str]:
    yield from _of_batches(settings)
    yield from _of_targets(settings)
    yield from _of_networks(settings, images)


def machine_conflicts(envs: int, resources: Resources) -> Iterator[str]:
    workers = resources.workers
    if workers and workers > envs:
        yield (
            f"{workers} workers cannot share {envs} environment copies. "
            "Raise --envs or lower --workers."
        )
    if resources.straggler_delay and workers is not None and max(resources.stragglers) >= workers:
        yield (
            f"Worker {max(resources.stragglers)} cannot be a straggler: there are "
            f"{workers} workers, counted from 0."
        )
    if workers == 0 and resources.address:
        yield "--workers 0 runs without Ray, so it cannot take --address."


def _of_batches(settings: Settings) -> Iterator[str]:
    algo, gradients = settings.algo, settings.send == "gradients"
    if settings.family != "ppo" and settings.epochs > 1:
        yield (
            f"{algo} has no correction for reusing a batch, so it cannot take "
            f"{settings.epochs} epochs. Use --epochs 1 or --algo ppo."
        )
    if gradients and settings.family == "impala":
        yield (
            "impala corrects for old weights with the learner's newer ones, which a gradient "
            "worker does not have. Use --send rollouts, or --algo a3c."
        )
    if gradients and ALGOS[algo].rule != GRADIENT_STEPS:
        yield f"{algo} finds its step from the whole batch at the learner. Use --send rollouts."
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
            f"With whole episodes, a {settings.schedule} batch is one game of every copy, so it "
            "cannot be set in steps. Use --envs, and --batch none."
        )


def _of_targets(settings: Settings) -> Iterator[str]:
    target = settings.critic_target
    if settings.algo == "reinforce" and not settings.whole_episodes:
        yield (
            f"reinforce learns from whole episodes, so its target is monte-carlo, not {target}. "
            "To bootstrap, use --algo actor-critic or a2c."
        )
    if not (settings.has_critic or settings.whole_episodes):
        yield (
            f"A {target} target bootstraps from the critic, and there is none. "
            "Use --critic-target monte-carlo."
        )
    if settings.family == "impala" and target not in ("lambda", "td"):
        yield f"impala's V-trace corrects lambda and td targets, not {target}. Use --algo a2c."
    if settings.family == "impala" and settings.critic in ("q", "q-sa"):
        yield f"impala's V-trace targets are state values, which {settings.critic} cannot learn."
    if target == "n-step" and settings.n_step > settings.rollout:
        yield (
            f"A rollout of {settings.rollout} steps cannot hold a return of {settings.n_step}. "
            "Raise --rollout or lower --n-step."
        )


def _of_networks(settings: Settings, images: bool) -> Iterator[str]:
    if settings.network in ("nature", "impala") and not images:
        yield (
            f"The {settings.network} network needs uint8 images of at least 36 x 36, which "
            f"{settings.env} does not give. Use --network mlp or gmac."
        )
    if settings.algo == "trpo" and settings.torsos == "shared":
        yield (
            "On a shared torso, the critic's steps would move the policy out of trpo's trust "
            "region. Use --torsos separate."
        )
    if settings.lstm and (settings.torsos == "separate" or settings.whole_episodes):
        yield (
            "An LSTM sits on a shared torso and trains on rollouts, which rules out trpo, "
            "reinforce, --torsos separate and --critic-target monte-carlo."
        )
    if settings.lstm and settings.minibatch and settings.minibatch < settings.rollout:
        yield (
            f"An LSTM trains on whole rollouts of a copy, so a minibatch of {settings.minibatch} "
            f"cannot hold one of {settings.rollout} steps. Raise --minibatch or lower --rollout."
        )

"""Every setting, with its limits and its help text. The presets override these defaults."""

import math
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from gmac_dist.config.registry import ALGOS, CRITICS
from gmac_dist.config.values import (
    AnyCase,
    CodeNames,
    Count,
    Keywords,
    Numbers,
    Real,
    one_of,
)

NETWORK_NAMES = ("nature", "gmac", "impala", "mlp")
Device = Annotated[Literal["auto", "cpu", "cuda"], AnyCase]


class Group(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Method(Group):
    """method"""

    preset: Annotated[Literal["cpu", "gpu", "paper"], AnyCase] = "cpu"
    """Defaults for everything else. Follows the learner's device unless given."""
    algo: Annotated[str, one_of(ALGOS)] = "ppo"
    """The policy objective, and defaults for the rest."""
    critic: Annotated[str, one_of(CRITICS, or_code=True)] = "gmac"
    """The return's mixture, mean or quantiles, action values, no critic, or your module:name."""
    schedule: Annotated[Literal["sync", "pipelined", "async"], AnyCase] = "sync"
    """Who waits for whom."""
    send: Annotated[Literal["rollouts", "gradients"], AnyCase] = "rollouts"
    """What workers send, and so where the backward pass runs."""
    network: Annotated[str, one_of(NETWORK_NAMES, or_code=True)] = "mlp"
    """The torso under the actor and the critic, or your module:name."""
    torsos: Annotated[Literal["shared", "separate"], AnyCase] = "shared"
    """One network with two heads, or one each for actor and critic."""
    lstm: Count = Field(0, ge=0, le=8192)
    """Units of an LSTM after the torso, which remembers within an episode. 0 means none."""
    seed: Count = Field(0, ge=0, lt=2**63)
    """Seeds the weights, the environments and all sampling."""


class Environment(Group):
    """environment"""

    env_kwargs: Keywords = {}
    """Plain arguments for the environment, such as "size=8, mode='hard'"."""
    wrappers: CodeNames = []
    """Gymnasium wrappers, innermost first, each as module:name or module:name(arguments)."""


class Limits(Group):
    """when to stop"""

    steps: Count = Field(1_000_000, ge=1, le=10**15)
    """Agent steps to take in all. An Atari step is four frames."""
    seconds: Real | None = Field(None, gt=0)
    """Seconds to run in all, counted from the command."""
    target_score: Real | None = None
    """Stop when the mean of the last 20 episodes reaches this."""


class Batching(Group):
    """batches"""

    envs: Count = Field(16, ge=1, le=16_384)
    """Environment copies, over all workers."""
    rollout: Count = Field(32, ge=1, le=100_000)
    """Steps of each copy in one chunk."""
    batch: Count | None = Field(None, ge=1, le=10**8)
    """Steps per update: envs x rollout. Under async any, where none means one chunk."""
    minibatch: Count | None = Field(None, ge=1)
    """Most steps per optimiser step; none means the whole batch."""
    epochs: Count = Field(1, ge=1, le=1000)
    """Passes over each batch."""
    max_staleness: Count | None = Field(None, ge=0)
    """Drop async chunks more than this many updates old; none means four per worker."""


class Optimisation(Group):
    """optimisation"""

    optimizer: Annotated[Literal["adam", "muon", "rmsprop"], AnyCase] = "adam"
    """muon steps the torso's matrices, and Adam the rest. rmsprop is in A3C's published form."""
    optimizer_eps: Real = Field(1e-5, gt=0)
    """The optimiser's epsilon."""
    lr: Real = Field(1e-3, gt=0)
    """Learning rate at step 0."""
    lr_schedule: Annotated[Literal["linear", "constant"], AnyCase] = "linear"
    """linear reaches zero at --steps."""
    max_grad_norm: Real = Field(0.5, gt=0)
    """Longer gradients are scaled down to this."""
    gamma: Real = Field(0.99, ge=0, le=1)
    """Discount per step."""
    clip: Real = Field(0.2, gt=0)
    """PPO's limit on the probability ratio's distance from 1."""
    target_kl: Real = Field(0.01, gt=0)
    """TRPO's mean KL per update. A step is taken only if it stays within 1.5 times this."""
    damping: Real = Field(0.1, gt=0)
    """What TRPO adds to the diagonal of the Fisher matrix."""
    entropy_weight: Real = Field(0.01, ge=0)
    """Weight of the entropy bonus."""


class CriticSettings(Group):
    """critic"""

    critic_target: Annotated[Literal["lambda", "td", "n-step", "monte-carlo"], AnyCase] = "lambda"
    """The return behind targets and advantages. monte-carlo trains on whole episodes."""
    lam: Real = Field(0.95, ge=0, le=1)
    """Lambda of GAE and SR(lambda), for the lambda target."""
    n_step: Count = Field(5, ge=1, le=100_000)
    """Rewards in an n-step target. It has fewer where its episode or rollout ends."""
    value_weight: Real = Field(0.5, ge=0)
    """Weight of the critic's loss."""
    value_clip: Real | None = Field(None, gt=0)
    """PPO's value clipping, for the scalar critic."""
    components: Count = Field(5, ge=1, le=256)
    """Gaussians in the mixture."""
    particles: Count = Field(32, ge=1, le=4096)
    """SR(lambda) particles per state, for gmac."""
    min_variance: Real = Field(0.0025, gt=0)
    """Floor of each component's variance."""
    critic_spread: Real = Field(0.5, ge=0)
    """The components' means start evenly spaced within this distance of zero."""
    critic_gain: Real = Field(1.0, gt=0)
    """Size of the first weights of the critic's last layer."""
    quantiles: Count = Field(64, ge=2, le=1024)
    """Fractions per state at which iqac and iqac-e predict, and so their SR(lambda) samples."""


class Preprocessing(Group):
    """preprocessing"""

    normalize_observations: bool = True
    """Centre and scale observations by running statistics."""
    normalize_rewards: bool = True
    """Scale rewards by the running spread of the discounted return."""
    normalize_advantages: bool = False
    """Standardise advantages in each minibatch."""
    clip_rewards: bool = False
    """Train on each reward's sign. Scores stay raw."""
    terminal_on_life_loss: bool = True
    """Atari: a lost life ends the return, though not the game or its score."""


SETTING_GROUPS = (
    Method,
    Environment,
    Limits,
    Batching,
    Optimisation,
    CriticSettings,
    Preprocessing,
)


class Settings(Preprocessing, CriticSettings, Optimisation, Batching, Limits, Environment, Method):
    """The experiment: everything that `config.yaml` holds."""

    env: str = Field(min_length=1)
    """An Atari game, a Gymnasium id, module:Id, or module:factory."""

    @property
    def title(self) -> str:
        return self.env

    @property
    def short_name(self) -> str:
        return f"{self.env}-{self.algo}-{self.critic}"

    @property
    def method(self) -> str:
        critic = f"the {self.critic} critic" if self.has_critic else "no critic"
        return (
            f"{self.algo} with {critic}, {self.schedule}, sending {self.send}, preset {self.preset}"
        )

    @property
    def has_critic(self) -> bool:
        return self.critic != "none"

    @property
    def family(self) -> str:
        return ALGOS[self.algo].family

    @property
    def whole_episodes(self) -> bool:
        """Whether a chunk is one game of each copy, rather than a rollout."""
        return self.critic_target == "monte-carlo"

    @property
    def trace(self) -> float:
        """The lambda that gives the run's kind of target."""
        return {"lambda": self.lam, "td": 0.0}.get(self.critic_target, 1.0)

    @property
    def minibatch_rounds(self) -> bool:
        """Whether gradient workers need the learner between collecting and differentiating."""
        most = math.inf if self.whole_episodes else self.batch or self.chunk_limit
        splits = self.minibatch is not None and self.minibatch < most
        return self.epochs > 1 or splits or self.normalize_advantages

    @property
    def chunk_limit(self) -> int:
        """Steps in one chunk from every worker."""
        return self.envs * self.rollout


class Resources(Group):
    """machines and files"""

    workers: Count | None = Field(None, ge=0)
    """Worker processes. Sized to the machines unless given; 0 runs in this process without Ray."""
    cpus_per_worker: Count | None = Field(None, ge=1, le=1024)
    """Cores, and so threads, of each worker."""
    learner_cpus: Count | None = Field(None, ge=1, le=1024)
    """Cores, and so threads, of the learner."""
    device: Device = "auto"
    """Where the learner runs."""
    worker_device: Device = "auto"
    """Where workers run the network. auto takes a GPU for image observations."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], AnyCase] = "auto"
    """Of the convolutional torsos. auto takes bfloat16 where the hardware has it."""
    address: str | None = Field(None, min_length=1)
    """A Ray cluster to join: auto, HOST:PORT or ray://HOST:PORT."""
    worker_timeout: Real = Field(30, gt=0)
    """Seconds of silence after which a worker counts as hung. Grows to fit slow environments."""
    straggler_delay: Real = Field(0, ge=0, le=3600)
    """Seconds that each straggler sleeps per chunk, to study slow workers."""
    stragglers: Numbers = (0,)
    """The workers, counted from 0, that take the delay: 0, or 0,3."""
    checkpoint_seconds: Real = Field(60, gt=0)
    """Seconds between checkpoints."""
    wandb: str | None = Field(None, min_length=1)
    """A Weights & Biases project, or entity/project, to send the metrics to."""
    out: Path | None = None
    """The run folder. A new one under runs/ unless given."""


RESUMABLE = (Limits.model_fields | Resources.model_fields).keys() - {"out"}
"""The settings that may change when a run is resumed."""

ADDED_LATER: dict[str, object] = {
    "critic_gain": 1.0,
    "quantiles": 64,
    "lstm": 0,
    "env_kwargs": {},
    "wrappers": [],
    "torsos": "shared",
    "critic_target": "lambda",
    "n_step": 5,
    "target_kl": 0.01,
    "damping": 0.1,
}
"""Settings that a stored run may lack, with the values that give what it did without them."""

"""Every setting, with its limits and its help text. The presets override these defaults."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gmac_dist.config.registry import ALGOS, CRITICS
from gmac_dist.config.values import (
    AnyCase,
    CodeNames,
    Count,
    Keywords,
    Numbers,
    Paths,
    Real,
    RunLocation,
    Words,
    one_of,
)

NETWORK_NAMES = ("nature", "gmac", "impala", "mlp")
Values = dict[str, Any]
"""Settings by name."""
Device = Annotated[Literal["auto", "cpu", "cuda"], AnyCase]


class Group(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class RunSettings(Group):
    """What the engine reads of any job's settings. Each job defines them with its own defaults."""

    if TYPE_CHECKING:
        seed: int
        steps: int
        seconds: float | None
        target_score: float | None
        envs: int
        rollout: int
        minibatch: Any
        schedule: Any
        optimizer: Any
        optimizer_eps: float
        lr: float
        lr_schedule: Any
        max_grad_norm: float

    @property
    def title(self) -> str:
        """The environment or game, as a heading."""
        raise NotImplementedError

    @property
    def short_name(self) -> str:
        """A name for a new run's folder."""
        raise NotImplementedError

    @property
    def method(self) -> str:
        """The method, as a sentence without its full stop."""
        raise NotImplementedError

    @property
    def sizes(self) -> str:
        """The settings that may follow from the machines, as a line of text."""
        return (
            f"envs {self.envs:,}, rollout {self.rollout:,}, "
            f"minibatch {self.minibatch or 'none'}, lr {self.lr:g}"
        )

    @property
    def evaluates(self) -> bool:
        """Whether held-out episodes are played during training."""
        return any(self.eval_intervals)

    @property
    def eval_intervals(self) -> tuple[int | None, float | None]:
        """`eval_every` and `eval_share`, if the job has them."""
        return None, None


class Method(Group):
    """method"""

    preset: Annotated[Literal["cpu", "gpu", "paper"], AnyCase] = "cpu"
    """A set of defaults for the other settings. Unless given, it follows the learner's device."""
    algo: Annotated[str, one_of(ALGOS, or_code=True)] = "ppo"
    """The algorithm, which also gives defaults for the rest. Name your own as module:Name."""
    algo_settings: Keywords = {}
    """The settings that your own algorithm declares. Each can also be given by its own name."""
    critic: Annotated[str, one_of(CRITICS, or_code=True)] = "gmac"
    """A Gaussian mixture (gmac), a mean, quantiles, action values, none, or your module:name."""
    schedule: Annotated[Literal["sync", "pipelined", "async"], AnyCase] = "sync"
    """sync alternates collecting and learning, pipelined overlaps them, and async never waits."""
    send: Annotated[Literal["rollouts", "gradients"], AnyCase] = "rollouts"
    """What workers send to the learner. With gradients, the workers run the backward pass."""
    network: Annotated[str, one_of(NETWORK_NAMES, or_code=True)] = "mlp"
    """The network below the action head and the critic: a built-in one, or your module:name."""
    torsos: Annotated[Literal["shared", "separate"], AnyCase] = "shared"
    """One network with two heads, or one each for actor and critic."""
    lstm: Count = Field(0, ge=0, le=8192)
    """Units of an LSTM after the torso. Its state resets with each episode. 0 means no LSTM."""
    action_std: Real | None = Field(None, gt=0)
    """The first standard deviation of continuous actions. With none, it depends on the state."""
    init_from: RunLocation = None
    """Another run's folder or s3:// URL, whose weights and normalisers this run starts from."""
    seed: Count = Field(0, ge=0, lt=2**63)
    """Seeds the weights, the environments and all sampling."""


class Environment(Group):
    """environment"""

    env_kwargs: Keywords = {}
    """Plain arguments for the environment, such as "size=8, mode='hard'"."""
    wrappers: CodeNames = []
    """Gymnasium wrappers, innermost first, each as module:name or module:name(arguments)."""
    action_masks: bool = True
    """Obey the environment's action masks, if it has any."""
    info_keys: Words = []
    """Numbers to record from each episode's last info. is_success is always recorded."""


class Limits(Group):
    """when to stop"""

    steps: Count = Field(1_000_000, ge=1, le=10**15)
    """Agent steps to take in all. An Atari step is four frames."""
    seconds: Real | None = Field(None, gt=0)
    """Seconds to run in all, counted from the command."""
    target_score: Real | None = None
    """Stop when an evaluation reaches this, or without evaluations the last 20 episodes' mean."""


class Evaluating(Group):
    """evaluation during training"""

    eval_every: Count | None = Field(None, ge=1)
    """Steps between evaluations on held-out episodes. They decide best and --target-score."""
    eval_share: Real | None = Field(None, gt=0)
    """Evaluate as often as this many steps per training step allow, and never wait for it."""
    eval_episodes: Count = Field(10, ge=1, le=100_000)
    """Episodes in each of those evaluations."""


class Batching(Group):
    """batches"""

    envs: Count = Field(16, ge=1, le=16_384)
    """Parallel environments over all workers. Unless given, it grows with the workers' cores."""
    rollout: Count = Field(32, ge=1, le=100_000)
    """Steps that each environment takes in one rollout."""
    batch: Count | None = Field(None, ge=1, le=10**8)
    """Steps per update, normally envs x rollout. With async, any number; none means each chunk."""
    minibatch: Count | None = Field(None, ge=1)
    """The most samples in one optimiser step. none means the whole batch."""
    epochs: Count = Field(1, ge=1, le=1000)
    """Passes over each batch."""
    max_staleness: Count | None = Field(None, ge=0)
    """With async, drop data more than this many updates old. none means four per worker."""


class Optimisation(Group):
    """optimisation"""

    optimizer: Annotated[Literal["adam", "muon", "rmsprop"], AnyCase] = "adam"
    """muon uses Muon for the torso's matrices and Adam for the rest. rmsprop is as in A3C."""
    optimizer_eps: Real = Field(1e-5, gt=0)
    """The optimiser's epsilon."""
    lr: Real = Field(1e-3, gt=0)
    """Learning rate at step 0."""
    lr_schedule: Annotated[Literal["linear", "constant"], AnyCase] = "linear"
    """linear decays the learning rate to zero at --steps."""
    max_grad_norm: Real = Field(0.5, gt=0)
    """The gradient's norm is clipped to this."""
    gamma: Real = Field(0.99, ge=0, le=1)
    """The discount factor."""
    clip: Real = Field(0.2, gt=0)
    """PPO's limit on the probability ratio's distance from 1."""
    decoupled_clip: bool = False
    """On stale rollouts, PPO clips against the learner's policy, not the older one that acted."""
    target_kl: Real = Field(0.01, gt=0)
    """TRPO's mean KL per update. A step is taken only if it stays within 1.5 times this."""
    damping: Real = Field(0.1, gt=0)
    """What TRPO adds to the diagonal of the Fisher matrix."""
    entropy_weight: Real = Field(0.01, ge=0)
    """Weight of the entropy bonus."""


class CriticSettings(Group):
    """critic"""

    critic_target: Annotated[Literal["lambda", "td", "n-step", "monte-carlo"], AnyCase] = "lambda"
    """The kind of return for targets and advantages. monte-carlo trains on whole episodes."""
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
    """The minimum variance of each Gaussian."""
    critic_spread: Real = Field(0.5, ge=0)
    """The components' means start evenly spaced within this distance of zero."""
    critic_gain: Real = Field(1.0, gt=0)
    """The scale of the initial weights of the critic's last layer."""
    quantiles: Count = Field(64, ge=2, le=1024)
    """Quantiles that iqac and iqac-e predict per state, and also their SR(lambda) samples."""


class Preprocessing(Group):
    """preprocessing"""

    image_kinds: Annotated[Literal["all", "uint8"], AnyCase] = "all"
    """Which observations count as images. uint8 excludes other types and colour frame stacks."""
    grids: bool = True
    """Give convolutions to boards and maps that are too small for images, such as MinAtar's."""
    normalize_observations: bool = True
    """Centre and scale observations by running statistics."""
    normalize_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    normalize_advantages: bool = False
    """Standardise advantages in each minibatch."""
    clip_rewards: bool = False
    """Train on each reward's sign. Scores stay raw."""
    terminal_on_life_loss: bool = True
    """Atari: treat a lost life as terminal in training. The episode and its score go on."""


SETTING_GROUPS = (
    Method,
    Environment,
    Limits,
    Evaluating,
    Batching,
    Optimisation,
    CriticSettings,
    Preprocessing,
)


class Settings(
    Preprocessing,
    CriticSettings,
    Optimisation,
    Batching,
    Evaluating,
    Limits,
    Environment,
    Method,
    RunSettings,
):
    """All settings of an experiment, as `config.yaml` holds them. They cannot be changed.

    Each is a flag of `gmac train` and an argument of `train`. An algorithm reads them from
    `self.settings`.
    """

    env: str = Field(min_length=1)
    """An Atari game, a Gymnasium id, module:Id, or module:factory."""

    @property
    def title(self) -> str:
        """The environment's name, as a heading."""
        return self.env

    @property
    def short_name(self) -> str:
        """The environment, algorithm and critic, as a name for a new run's folder."""
        return f"{self.env}-{self.algo}-{self.critic}"

    @property
    def method(self) -> str:
        """A one-line description of the algorithm, critic, schedule and preset."""
        critic = f"the {self.critic} critic" if self.has_critic else "no critic"
        return (
            f"{self.algo} with {critic}, {self.schedule}, sending {self.send}, preset {self.preset}"
        )

    @property
    def sizes(self) -> str:
        """The settings that may follow from the machines, as a line of text."""
        batch = f", batch {self.batch or 0:,}" * bool(self.batch)
        return super().sizes + batch + f", clip {self.clip:g}" * (self.algo == "ppo")

    @property
    def eval_intervals(self) -> tuple[int | None, float | None]:
        """`eval_every` and `eval_share`."""
        return self.eval_every, self.eval_share

    @property
    def has_critic(self) -> bool:
        """Whether the run trains a critic."""
        return self.critic != "none"

    @property
    def whole_episodes(self) -> bool:
        """Whether workers collect one whole episode per environment, not fixed-length rollouts."""
        return self.critic_target == "monte-carlo"

    @property
    def trace(self) -> float:
        """The lambda in effect: `lam`, 0 for TD targets, or 1 for n-step and Monte Carlo ones."""
        return {"lambda": self.lam, "td": 0.0}.get(self.critic_target, 1.0)

    @property
    def minibatch_rounds(self) -> bool:
        """Whether gradient workers must hear from the learner before each minibatch."""
        most = math.inf if self.whole_episodes else self.batch or self.chunk_limit
        splits = self.minibatch is not None and self.minibatch < most
        return self.epochs > 1 or splits or self.normalize_advantages

    @property
    def chunk_limit(self) -> int:
        """The steps in one rollout of all environments: `envs * rollout`."""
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
    """Where workers run the network. auto takes a GPU for Atari, and else the CPU."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], AnyCase] = "auto"
    """The precision of convolutional torsos. auto takes bfloat16 where the hardware has it."""
    eager: bool = False
    """Run every step's Python at every call, and replay no CUDA graphs."""
    address: str | None = Field(None, min_length=1)
    """A Ray cluster to join: auto, HOST:PORT or ray://HOST:PORT."""
    include: Paths = ()
    """Data files or folders that a cluster's nodes get beside your code."""
    rebalance: bool = True
    """On a cluster, move environments to faster or new nodes. This restarts their episodes."""
    worker_timeout: Real = Field(120, gt=0)
    """Seconds that one call of an environment may take before its worker counts as hung."""
    straggler_delay: Real = Field(0, ge=0, le=3600)
    """Seconds that each straggler sleeps per chunk, to study slow workers."""
    stragglers: Numbers = (0,)
    """The workers that get --straggler-delay, counted from 0, such as 0 or 0,3."""
    checkpoint_seconds: Real = Field(60, gt=0)
    """Seconds between checkpoints."""
    wandb: str | None = Field(None, min_length=1)
    """A Weights & Biases project, or entity/project, to send the metrics to."""
    out: Path | None = None
    """The run folder, or an s3:// URL. A new one under runs/ unless given."""


RESUMABLE = {*Limits.model_fields, *Evaluating.model_fields, *Resources.model_fields} - {"out"}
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
    "decoupled_clip": False,
    "image_kinds": "uint8",
    "algo_settings": {},
    "eval_every": None,
    "eval_share": None,
    "eval_episodes": 10,
    "action_std": None,
    "init_from": None,
    "action_masks": False,
    "info_keys": [],
    "grids": False,
}
"""Settings that a stored run may lack, with the values that give what it did without them."""

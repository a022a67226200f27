"""The settings of `gmac selfplay`."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from gmac_dist.config.combinations import machine_conflicts
from gmac_dist.config.consent import Consent
from gmac_dist.config.file import read_settings
from gmac_dist.config.settings import Group, Resources, RunSettings, Values
from gmac_dist.config.validation import require_known, validate
from gmac_dist.config.values import AnyCase, Count, Real
from gmac_dist.errors import RefusedError
from gmac_dist.run.files import RECORDS_FILE


class Method(Group):
    """method"""

    recipe: Annotated[Literal["zero", "alphago"], AnyCase] = "zero"
    """AlphaGo Zero, or the original AlphaGo, which starts from --records."""
    schedule: Annotated[Literal["sync", "pipelined", "async"], AnyCase] = "sync"
    """sync alternates playing and learning, and the others overlap them. alphago needs sync."""
    channels: Count = Field(32, ge=1, le=1024)
    """Width of the residual network."""
    blocks: Count = Field(3, ge=0, le=80)
    """Residual blocks, of two convolutions each."""
    seed: Count = Field(0, ge=0, lt=2**63)
    """Seeds the weights and all sampling."""


class GameLimits(Group):
    """when to stop"""

    steps: Count = Field(1, ge=1, le=10**15)
    """Moves to make in all. Unless given, 15,000 games' worth, or 50,000 for alphago."""
    seconds: Real | None = Field(None, gt=0)
    """Seconds to run in all, counted from the command."""
    target_score: Real | None = Field(None, ge=-1, le=1)
    """Stop when the last 20 test games average this. A win is 1, a draw 0 and a loss -1."""


class SearchSettings(Group):
    """search"""

    simulations: Count = Field(64, ge=1, le=100_000)
    """Leaves to expand per move. The opponent in test games gets as many."""
    c_puct: Real = Field(1.5, gt=0)
    """Weight of the prior against the mean value."""
    noise_share: Real = Field(0.25, ge=0, le=1)
    """Share of Dirichlet noise in the root's prior, in self-play."""
    dirichlet: Real | None = Field(None, gt=0)
    """The noise's parameter; none means 10 over the number of legal moves."""
    sampled_moves: Count = Field(10, ge=0)
    """Opening moves that are drawn by their visits. After them, the most visited is made."""


class GameLearning(Group):
    """learning"""

    envs: Count = Field(256, ge=1, le=16_384)
    """Games played at once, over all workers. 64 for alphago unless given."""
    rollout: Count = Field(2, ge=1, le=1000)
    """Moves in each game between updates. alphago plays whole games instead."""
    window: Count = Field(50_000, ge=1, le=10**8)
    """The size of the replay buffer, in positions."""
    reuse: Real = Field(4, gt=0, le=1000)
    """Positions drawn from the replay buffer for each new one."""
    minibatch: Count = Field(256, ge=1, le=10**6)
    """Positions per optimiser step."""
    optimizer: Annotated[Literal["adam", "muon"], AnyCase] = "muon"
    """muon uses Muon for the torso's matrices, and Adam for the rest."""
    optimizer_eps: Real = Field(1e-8, gt=0)
    """Adam's epsilon."""
    lr: Real = Field(3e-3, gt=0)
    """Learning rate at step 0."""
    lr_schedule: Annotated[Literal["linear", "constant"], AnyCase] = "linear"
    """linear decays the learning rate to zero at --steps."""
    max_grad_norm: Real = Field(5, gt=0)
    """The gradient's norm is clipped to this."""
    weight_decay: Real = Field(1e-4, ge=0)
    """The coefficient of the L2 penalty on the weights."""


class AlphaGoSettings(Group):
    """the alphago recipe"""

    records: str | None = Field(None, min_length=1)
    """A file with one game per line, as OpenSpiel's action numbers. The run keeps a copy."""
    imitation_steps: Count = Field(0, ge=0)
    """Recorded moves to imitate first. A tenth of --steps unless given."""
    reinforce_steps: Count = Field(0, ge=0)
    """Moves of policy gradient next, a fifth of --steps unless given. The rest train the value."""
    rollout_share: Real = Field(0.5, ge=0, le=1)
    """Share of a leaf's score that comes from a fast rollout, rather than the value network."""


GAME_GROUPS = (Method, GameLimits, SearchSettings, GameLearning, AlphaGoSettings)
_ONLY_FOR = {
    "zero": ["noise_share", "dirichlet", "sampled_moves", "rollout"],
    "alphago": list(AlphaGoSettings.model_fields),
}


class GameSettings(AlphaGoSettings, GameLearning, SearchSettings, GameLimits, Method, RunSettings):
    """The experiment: everything that `config.yaml` holds."""

    game: str = Field(min_length=1)
    """One of OpenSpiel's, such as connect_four or go(board_size=5)."""

    @property
    def title(self) -> str:
        return self.game

    @property
    def short_name(self) -> str:
        return f"{self.game}-{self.recipe}"

    @property
    def method(self) -> str:
        return (
            f"{'AlphaGo Zero' if self.recipe == 'zero' else 'AlphaGo'}, {self.schedule}. The score "
            f"runs from -1 to 1, against OpenSpiel's search at {self.simulations} simulations"
        )


@dataclass(frozen=True)
class GameRequest:
    """What the user asked for, each value checked on its own."""

    subject: ClassVar[str] = "game"
    consent: ClassVar[Consent] = Consent()  # It names no code.

    given: Values
    resources: Resources

    @classmethod
    def parse(cls, values: Values, file: str | PathLike[str] | None = None) -> Self:
        """`values` win over those in the settings `file`, whose records lie beside it."""
        values = {
            name: str(value) if isinstance(value, PathLike) else value
            for name, value in values.items()
            if (name, value) != ("game", None)
        }
        path = None if file is None else Path(file).expanduser()
        both = (read_settings(path) if path else {}) | values
        require_known(GameSettings, both)
        if not both.get("game"):
            raise RefusedError("Name a game, such as tic_tac_toe or connect_four.")
        given = validate(GameSettings, both).model_dump(exclude_unset=True)
        if path and given.get("records") and "records" not in values:
            given["records"] = str(path.parent / Path(given["records"]).expanduser())
        return cls(given, validate(Resources, both))

    def as_values(self) -> Values:
        """What was asked for, as `parse` takes it."""
        return self.given | self.resources.model_dump(mode="json", exclude_unset=True)

    def resolve(self, game: str, longest: int) -> GameSettings:
        """For the game of that full name, which lasts at most `longest` moves."""
        alphago = self.given.get("recipe") == "alphago"
        steps = self.given.get("steps", min(longest, 100) * (50_000 if alphago else 15_000))
        defaults: Values = {"steps": steps}
        if alphago:
            defaults |= {"envs": 64, "imitation_steps": steps // 10, "reinforce_steps": steps // 5}
        stored: Values = {"game": game, "records": self.given.get("records") and RECORDS_FILE}
        settings = GameSettings(**defaults | self.given | stored)
        for reason in (*_conflicts(settings), *machine_conflicts(settings.envs, self.resources)):
            raise RefusedError(reason)
        return settings


def _conflicts(settings: GameSettings) -> list[str]:
    other = "alphago" if settings.recipe == "zero" else "zero"
    unused = [
        f"--{name.replace('_', '-')} belongs to --recipe {other}."
        for name in _ONLY_FOR[other]
        if getattr(settings, name) != GameSettings.model_fields[name].default
    ]
    if unused or settings.recipe == "zero":
        return unused
    before_value = settings.imitation_steps + settings.reinforce_steps
    reasons = {
        "AlphaGo begins by imitating recorded games. Pass --records FILE.": not settings.records,
        "AlphaGo's stages follow each other, which needs --schedule sync.": (
            settings.schedule != "sync"
        ),
        f"Imitation and policy gradient take {before_value:,} steps, which leaves none of "
        f"{settings.steps:,} for the value network. Raise --steps.": before_value >= settings.steps,
    }
    return [reason for reason, holds in reasons.items() if holds]

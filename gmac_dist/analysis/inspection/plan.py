"""What the user asked to inspect."""

from dataclasses import dataclass
from typing import Self

from gmac_dist.config.values import whole_number
from gmac_dist.errors import RefusedError

_MOST_STATES = 24


@dataclass(frozen=True)
class Plan:
    seed: int
    steps: int
    states: int
    at: list[int]
    returns: int

    @classmethod
    def parse(cls, seed: str, steps: str, states: str, at: str, returns: str) -> Self:
        chosen = {whole_number("--at", word, least=0) for word in at.replace(",", " ").split()}
        if len(chosen) > _MOST_STATES:
            raise RefusedError(f"--at takes at most {_MOST_STATES} steps, not {len(chosen)}.")
        return cls(
            whole_number("seed", seed, least=0, most=2**31 - 1),
            whole_number("steps", steps, least=1, most=30_000),
            whole_number("states", states, least=0, most=_MOST_STATES),
            sorted(chosen),
            whole_number("returns", returns, least=1, most=100_000),
        )

    def probed_steps(self, length: int) -> list[int]:
        if self.at and self.at[-1] >= length:
            raise RefusedError(
                f"There is no step {self.at[-1]:,}: the episode's steps are 0 to {length - 1:,}."
            )
        return self.at or sorted({length * n // self.states for n in range(self.states)})

"""A run's counters and recent scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from gmac_dist.config import RunSettings
from gmac_dist.engine.messages import Chunk, Episode
from gmac_dist.engine.metering import Costs, add_up

SCORE_WINDOW = 100
TARGET_WINDOW = 20


@dataclass
class Tally:
    """Every field fits in JSON, and is stored in checkpoints under its name."""

    steps: int = 0
    dropped_steps: int = 0
    updates: int = 0
    episodes: int = 0
    workers_lost: int = 0
    slot_moves: int = 0
    generation: int = 0
    staleness_counts: list[int] = field(default_factory=list)  # Chunks trained on, by age.
    recent_scores: list[float] = field(default_factory=list)
    recent_infos: dict[str, list[float]] = field(default_factory=dict)  # By key.
    # The environments that have not finished an episode since their restart.
    unscored_slots: list[int] = field(default_factory=list)
    timed_steps: int = 0  # Trained on after warm-up, in `timed_seconds`.
    timed_seconds: float = 0.0
    learner_seconds: dict[str, float] = field(default_factory=dict)  # By phase.
    worker_seconds: dict[str, float] = field(default_factory=dict)  # By phase, over all workers.
    timed_bytes: dict[str, float] = field(default_factory=dict)  # By what was sent.
    gpu_busy_seconds: float = 0.0

    def count(self, chunks: Sequence[Chunk], seconds: float) -> list[Episode]:
        """Add chunks, whether trained on or dropped, and return the episodes that they ended."""
        num_envs = sum(len(chunk.env_ids) for chunk in chunks)
        playing = {env_id for chunk in chunks for env_id in chunk.env_ids}
        if len(playing) < num_envs and len(chunks) > 1:
            # Under async a worker may give several chunks, which were not played side by side.
            return [episode for chunk in chunks for episode in self.count([chunk], seconds)]
        endings = sorted(ending for chunk in chunks for ending in chunk.notes.endings)
        steps = sum(chunk.steps for chunk in chunks)
        episodes = [
            Episode(self.steps + min((ending.step + 1) * num_envs, steps), seconds, *ending[1:])
            for ending in endings
        ]
        unscored = (env_id for chunk in chunks for env_id in chunk.notes.unscored)
        self.unscored_slots = sorted({*self.unscored_slots} - playing | {*unscored})
        self.steps += steps
        self.episodes += len(episodes)
        self.recent_scores = [*self.recent_scores, *(e.score for e in episodes)][-SCORE_WINDOW:]
        for episode in episodes:
            for key, number in episode.info.items():
                self.recent_infos[key] = [*self.recent_infos.get(key, ()), number][-SCORE_WINDOW:]
        return episodes

    def count_update(self, staleness: Sequence[int]) -> None:
        self.updates += 1
        self.staleness_counts += [0] * (max(staleness) + 1 - len(self.staleness_counts))
        for age in staleness:
            self.staleness_counts[age] += 1

    def count_costs(self, costs: Costs) -> None:
        add_up(self.learner_seconds, costs.learner_seconds)
        add_up(self.worker_seconds, costs.worker_seconds)
        add_up(self.timed_bytes, costs.bytes)

    def score(self, window: int = SCORE_WINDOW) -> float | None:
        return fmean(self.recent_scores[-window:]) if self.recent_scores else None

    def info(self, window: int = SCORE_WINDOW) -> dict[str, float]:
        """The mean of each number from `info`, over the last episodes that had it."""
        return {key: fmean(numbers[-window:]) for key, numbers in self.recent_infos.items()}

    @property
    def steps_per_second(self) -> float | None:
        return self.timed_steps / self.timed_seconds if self.timed_steps else None

    @property
    def staleness_mean(self) -> float:
        total = sum(age * count for age, count in enumerate(self.staleness_counts))
        return total / max(1, sum(self.staleness_counts))

    @property
    def staleness_max(self) -> int:
        return max(0, len(self.staleness_counts) - 1)

    @property
    def fair_score(self) -> float | None:
        """The recent mean score, once every environment has finished an episode.

        After a restart the short episodes finish first, which would bias the mean.
        """
        waiting = self.unscored_slots or self.episodes < TARGET_WINDOW
        return None if waiting else self.score(TARGET_WINDOW)

    def reached_target(self, settings: RunSettings, eval_score: float | None = None) -> bool:
        score, target = eval_score if settings.evaluates else self.fair_score, settings.target_score
        return score is not None and target is not None and score >= target

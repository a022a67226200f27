"""Keeps the weights with which a run had its best training score."""

from dataclasses import asdict

from gmac_dist.driver.summary import History
from gmac_dist.envs.spaces import Spaces
from gmac_dist.runs.checkpoints import Checkpoint
from gmac_dist.runs.folder import RunFolder
from gmac_dist.runtime.backends import AnyLearner
from gmac_dist.training.messages import Snapshot
from gmac_dist.training.tally import Tally


class BestSoFar:
    """Looks after every logging interval, but goes to the disk only with a checkpoint."""

    def __init__(self, folder: RunFolder, spaces: Spaces, history: History) -> None:
        self._folder, self._spaces, self._history = folder, spaces, history
        self._record = history.best_score
        self._unsaved: Snapshot | None = None

    def consider(self, tally: Tally, learner: AnyLearner) -> None:
        score = tally.fair_score
        if score is not None and (self._record is None or score >= self._record):
            arrays = {f"model/{name}": array for name, array in learner.weights().items()}
            self._record, self._unsaved = score, Snapshot(arrays, asdict(tally))

    def save(self) -> None:
        if self._unsaved:
            self._folder.write_best(Checkpoint(self._unsaved, self._spaces))
            self._history.best_score, self._unsaved = self._record, None

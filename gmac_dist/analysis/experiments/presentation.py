"""How a report shows its runs: what it measures, and the names and order of its arms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from gmac_dist.analysis.experiments.results import Result
from gmac_dist.config.names import split_list
from gmac_dist.errors import RefusedError, suggestion


@dataclass(frozen=True)
class Presentation:
    reach: float | None = None
    """The score to which times are measured."""
    rank_by: str | None = None
    """A number from `info` that takes the score's place."""
    labels: Sequence[str] = ()
    order: Sequence[str] = ()

    @classmethod
    def parse(
        cls,
        reach: float | None = None,
        rank_by: str | None = None,
        labels: str | Sequence[str] = (),
        order: str | Sequence[str] = (),
    ) -> Self:
        lists = (split_list(text) if isinstance(text, str) else text for text in (labels, order))
        return cls(reach, rank_by, *([str(name).strip() for name in names] for names in lists))

    def arrange(self, arms: Sequence[str]) -> dict[str, str]:
        """The label of each arm, in the order to show them."""
        if self.labels and not len(arms) == len(self.labels) == len(set(self.labels)):
            raise RefusedError(
                f"--labels needs a different name for each of the {len(arms)} arms, in this "
                f"order: {'; '.join(arms)}."
            )
        by_label = dict(zip(self.labels or arms, arms, strict=True))
        for name in set(self.order) - by_label.keys():
            raise RefusedError(
                f"--order names {name!r}, but the arms are {'; '.join(by_label)}."
                + suggestion(name, by_label)
            )
        return {by_label[name]: name for name in dict.fromkeys([*self.order, *by_label])}

    def apply(self, results: Sequence[Result]) -> tuple[list[Result], list[str]]:
        """The results as they are to be shown, and the arms' labels in order."""
        labels = self.arrange(list(dict.fromkeys(result.label for result in results)))
        for run in results if self.rank_by else ():
            found = run.evaluation.get("info", {})
            if run.status == "finished" and self.rank_by not in found:
                raise RefusedError(
                    f"Cannot rank by {self.rank_by}, which the evaluation of {run.name} did not "
                    f"record. It has {', '.join(found) or 'no numbers from info'}."
                )
        shown = [replace(r, title=labels[r.label], measure=self.rank_by) for r in results]
        return shown, list(labels.values())

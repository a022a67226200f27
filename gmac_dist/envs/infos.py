"""The numbers that a run keeps from each episode's last `info`."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from gmac_dist.envs.returned import as_number
from gmac_dist.errors import BadValueError, suggestion

SUCCESS = "is_success"

log = logging.getLogger(__name__)


class InfoNumbers:
    """Picks `is_success` and the `keys`. It warns once about each that it has to leave out."""

    def __init__(self, env: str, keys: Sequence[str]) -> None:
        self._env, self._asked = env, keys
        self._keys, self._reported = dict.fromkeys([*keys, SUCCESS]), set[str]()

    def __call__(self, info: Mapping[str, Any] | None) -> dict[str, float]:
        info, numbers = info or {}, {}
        for key in self._keys:
            if key in info:
                try:
                    if math.isfinite(number := as_number(key, info[key])):
                        numbers[key] = number
                        continue
                except BadValueError:
                    pass
                self._report(key, f"its {key} is {info[key]!r:.80}, which is not a finite number.")
            elif key in self._asked:
                self._report(key, f"it has no {key}.{suggestion(key, map(str, info))}")
        return numbers

    def _report(self, key: str, problem: str) -> None:
        if key not in self._reported:
            self._reported.add(key)
            log.warning(
                f"Some episodes of {self._env} count without {key}. In the last info of one, "
                f"{problem}"
            )

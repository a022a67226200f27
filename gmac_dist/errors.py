"""The errors that users see. Each message names its cause and is shown without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class GmacError(Exception):
    """The base class of every error whose message is meant for the user."""


class RefusedError(GmacError, ValueError):
    """The settings or arguments cannot work. Nothing was started or changed."""


class BadValueError(RefusedError):
    """An observation, a reward or a flag is not what its space or Gymnasium's API says."""


class TrainingError(GmacError, RuntimeError):
    """Training failed and cannot go on. The run's last checkpoint is intact."""


class LearnerLostError(TrainingError):
    """The learner's process is gone. A new one can carry on from the last checkpoint."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt word, or nothing."""
    spellings = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[matches[0]]}?" if matches else ""


@contextmanager
def refusing(attempt: str) -> Iterator[None]:
    """Turns an error in the first call of the user's code into a `RefusedError`."""
    try:
        yield
    except RefusedError:
        raise
    except Exception as error:
        raise RefusedError(f"{attempt}: {type(error).__name__}: {error}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise RefusedError(
            f"{error.name} is not installed. Run: pip install 'gmac-dist[{extra}]'"
        ) from None

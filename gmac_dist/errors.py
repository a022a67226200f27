"""The errors that users see. Each message names its cause and is shown without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class GmacError(Exception):
    """Base class of every error with a message meant for the user."""


class RefusedError(GmacError, ValueError):
    """The request cannot work, and nothing was started or changed."""


class TrainingError(GmacError, RuntimeError):
    """The run cannot go on. Its last checkpoint is intact."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt word, or nothing."""
    spellings = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[matches[0]]}?" if matches else ""


@contextmanager
def refusing(attempt: str) -> Iterator[None]:
    """For the first call of the user's code, whose errors are theirs to read."""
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

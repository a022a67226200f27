"""The `gmac` command. Each subcommand imports the heavy libraries only when it runs."""

import sys
from argparse import ArgumentParser, _SubParsersAction
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gmac_dist.cli import analysis, stored, training
from gmac_dist.config.names import is_code
from gmac_dist.errors import GmacError, RefusedError, suggestion
from gmac_dist.machine import keep_freed_memory
from gmac_dist.run.files import CANNOT_WRITE

_PATHS = {"DIR": "DIRECTORY", "FILE": "FILE"}


def completion_arguments(parser: ArgumentParser) -> None:
    parser.epilog = 'In ~/.bashrc or, after compinit, ~/.zshrc: eval "$(gmac completion SHELL)"'
    parser.add_argument("shell", choices=("bash", "zsh"))


def completion(shell: str) -> None:
    """Print a script that makes a shell complete gmac's commands, flags and choices."""
    import shtab

    def offer_values(parser: ArgumentParser) -> None:
        """The settings check their own values, so the parser has only a metavar for them."""
        for action in parser._actions:
            if isinstance(action, _SubParsersAction):
                for command in action.choices.values():
                    offer_values(command)
            elif "|" in (shown := str(action.metavar)):
                action.choices = shown.split("|")
            elif shown in _PATHS:
                action.complete = getattr(shtab, _PATHS[shown])  # type: ignore[attr-defined]

    offer_values(parser := build_parser()[0])
    print(shtab.complete(parser, shell))


_COMMANDS: dict[str, tuple[Callable[[ArgumentParser], None], Callable[..., int | None]]] = {
    "train": (training.train_arguments, training.train),
    "resume": (training.resume_arguments, training.resume),
    "status": (stored.status_arguments, stored.status),
    "eval": (stored.evaluate_arguments, stored.evaluate),
    "inspect": (stored.inspect_arguments, stored.inspect),
    "export": (stored.export_arguments, stored.export),
    "compare": (analysis.compare_arguments, analysis.compare),
    "scale": (analysis.scale_arguments, analysis.scale),
    "report": (analysis.report_arguments, analysis.report),
    "study": (analysis.study_arguments, analysis.study),
    "selfplay": (training.selfplay_arguments, training.selfplay),
    "play": (stored.play_arguments, stored.play),
    "doctor": (analysis.doctor_arguments, analysis.doctor),
    "completion": (completion_arguments, completion),
}


def build_parser() -> tuple[ArgumentParser, Mapping[str, ArgumentParser]]:
    """The parser, and that of each command."""
    parser = ArgumentParser(prog="gmac", description="Actor-learner reinforcement learning on Ray.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, run) in _COMMANDS.items():
        text = run.__doc__
        add_arguments(commands.add_parser(name, help=text, description=text, allow_abbrev=False))
    return parser, commands.choices


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if finished, 1 if failed, 2 if refused, and 130 after Ctrl-C."""
    parser, commands = build_parser()
    namespace, unknown = parser.parse_known_args(arguments)
    if unknown and _may_have_own_settings(vars(namespace)):
        for flag in {word.partition("=")[0] for word in unknown if word.startswith("--")}:
            commands[namespace.command].add_argument(flag, nargs="?", const=True)
        namespace, unknown = parser.parse_known_args(arguments)
    options = vars(namespace)
    command = options.pop("command")
    try:
        if unknown:
            flag = unknown[0].partition("=")[0]
            known = commands[command]._option_string_actions
            raise RefusedError(f"gmac {command} does not take {flag}.{suggestion(flag, known)}")
        keep_freed_memory()
        return _COMMANDS[command][1](**options) or 0
    except GmacError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, RefusedError) else 1
    except OSError as error:
        if error.errno not in CANNOT_WRITE:
            raise
        print(
            f"Error: Cannot write {error.filename or 'a file'}: {error.strerror}.", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        return 130


def _may_have_own_settings(options: Mapping[str, Any]) -> bool:
    """A user's algorithm may declare more flags. The settings refuse those that it lacks."""
    return is_code(options.get("algo") or "") or bool(options.get("config"))

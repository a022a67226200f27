"""The `gmac` command. Each subcommand imports the heavy libraries only when it runs."""

import sys
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence

from gmac_dist.cli import (
    compare,
    completion,
    doctor,
    evaluate,
    export,
    inspect,
    play,
    report,
    resume,
    scale,
    selfplay,
    study,
    train,
)
from gmac_dist.errors import GmacError, RefusedError, suggestion
from gmac_dist.machine import keep_freed_memory

_COMMANDS = {
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "inspect": inspect,
    "export": export,
    "compare": compare,
    "scale": scale,
    "report": report,
    "study": study,
    "selfplay": selfplay,
    "play": play,
    "doctor": doctor,
    "completion": completion,
}


def build_parser() -> tuple[ArgumentParser, Mapping[str, ArgumentParser]]:
    """The parser, and that of each command."""
    parser = ArgumentParser(prog="gmac", description="Actor-learner reinforcement learning on Ray.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        text = module.__doc__
        module.add_arguments(
            commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        )
    return parser, commands.choices


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if finished, 1 if failed, 2 if refused, and 130 after Ctrl-C."""
    parser, commands = build_parser()
    namespace, unknown = parser.parse_known_args(arguments)
    options = vars(namespace)
    command = options.pop("command")
    try:
        if unknown:
            flag = unknown[0].partition("=")[0]
            known = commands[command]._option_string_actions
            raise RefusedError(f"gmac {command} does not take {flag}.{suggestion(flag, known)}")
        keep_freed_memory()
        return _COMMANDS[command].run(**options) or 0
    except GmacError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, RefusedError) else 1
    except KeyboardInterrupt:
        return 130

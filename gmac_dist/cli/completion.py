"""Print a script that makes a shell complete gmac's commands, flags and choices."""

from argparse import ArgumentParser, _SubParsersAction

_PATHS = {"DIR": "DIRECTORY", "FILE": "FILE"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = 'In ~/.bashrc or, after compinit, ~/.zshrc: eval "$(gmac completion SHELL)"'
    parser.add_argument("shell", choices=("bash", "zsh"))


def run(shell: str) -> None:
    import shtab

    from gmac_dist.cli import build_parser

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

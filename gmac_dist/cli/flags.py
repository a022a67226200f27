"""Flags made from the settings. Their values stay text, for the settings to check."""

import re
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Container
from typing import Literal, get_args, get_origin

from gmac_dist.config.settings import SETTING_GROUPS, Resources


def add_settings(parser: ArgumentParser, only: Container[str] | None = None) -> None:
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # So that -1e3 is not taken for a flag.
    for model in (*SETTING_GROUPS, Resources):
        group = parser.add_argument_group(model.__doc__)
        for name, field in model.model_fields.items():
            if only is not None and name not in only:
                continue
            flag, kind, text = f"--{name.replace('_', '-')}", field.annotation, field.description
            if kind is bool:
                group.add_argument(flag, action=BooleanOptionalAction, default=SUPPRESS, help=text)
            else:
                shown = "|".join(get_args(kind)) if get_origin(kind) is Literal else _metavar(name)
                group.add_argument(flag, metavar=shown, default=SUPPRESS, help=text)


def add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="DIR", help="The run folder.")
    parser.add_argument(
        "--env", help="The run's environment, if it is stored as code. Naming it lets it run."
    )


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="YAML settings. Flags win over them.")


def add_vary(parser: ArgumentParser) -> None:
    text = "A setting and its values. Repeat it for every combination of several."
    parser.add_argument("--vary", action="append", default=[], metavar="KEY=A,B", help=text)


def add_report_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--episodes", default="30", metavar="N", help="To evaluate per run (30).")
    parser.add_argument(
        "--reach", type=float, metavar="SCORE", help="Report the time to this score."
    )


def _metavar(name: str) -> str:
    return {"out": "DIR", "address": "ADDRESS", "stragglers": "I,J"}.get(name, "N")

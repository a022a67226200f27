"""Flags made from the settings. Their values stay text, for the settings to check."""

import re
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Container, Sequence
from typing import Any, Literal, get_args, get_origin

from gmac_dist.config.consent import ROLES
from gmac_dist.config.registry import ALGOS, CRITICS
from gmac_dist.config.settings import NETWORK_NAMES, SETTING_GROUPS, Group, Resources

_HINTS = {
    "address": "ADDRESS",
    "algo": "|".join(ALGOS),
    "algo_settings": "KEY=VALUE,...",
    "critic": "|".join(CRITICS),
    "env_kwargs": "KEY=VALUE,...",
    "include": "PATH,...",
    "info_keys": "A,B",
    "init_from": "DIR",
    "network": "|".join(NETWORK_NAMES),
    "out": "DIR",
    "records": "FILE",
    "stragglers": "I,J",
    "wandb": "PROJECT",
    "wrappers": "NAME,...",
}


def add_settings(
    parser: ArgumentParser,
    only: Container[str] | None = None,
    groups: Sequence[type[Group]] = SETTING_GROUPS,
) -> None:
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # So that -1e3 is not taken for a flag.
    for model in list[type[Group]]([*groups, Resources]):
        group = parser.add_argument_group(model.__doc__)
        for name, field in model.model_fields.items():
            if only is not None and name not in only:
                continue
            flag, kind, text = f"--{name.replace('_', '-')}", field.annotation, field.description
            if kind is bool:
                group.add_argument(flag, action=BooleanOptionalAction, default=SUPPRESS, help=text)
            else:
                action = "append" if name in ("wrappers", "include") else "store"
                hint = value_hint(name, kind)
                group.add_argument(flag, action=action, metavar=hint, default=SUPPRESS, help=text)


def add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="DIR", help="The run folder, or its s3:// URL.")
    group = parser.add_argument_group(
        "your own code", "Stored code runs only if you name it again, or pass --trust."
    )
    for role in ROLES:
        action = "append" if role == "wrappers" else "store"
        group.add_argument(f"--{role}", action=action, metavar="NAME", help=f"The run's {role}.")
    group.add_argument("--trust", action="store_true", help="Run all the code that it names.")


def add_checkpoint(parser: ArgumentParser) -> None:
    text = "The newest weights (the default), or those of the best score."
    parser.add_argument("--checkpoint", default="latest", metavar="latest|best", help=text)


def add_device(parser: ArgumentParser) -> None:
    text = "Where the network runs. auto (the default) takes a GPU for images and board games."
    parser.add_argument("--device", default="auto", metavar="auto|cpu|cuda", help=text)


def add_config(parser: ArgumentParser, *, code: bool = True) -> None:
    parser.add_argument("--config", metavar="FILE", help="YAML settings. Flags win over them.")
    if code:
        parser.add_argument("--trust", action="store_true", help="Run the code that it names.")


def add_resume(parser: ArgumentParser) -> None:
    text = "If --out holds a run of these settings, continue it. For jobs that get restarted."
    parser.add_argument("--resume", action="store_true", help=text)


def add_simulations(parser: ArgumentParser) -> None:
    text = "A self-play agent's search simulations per move. As in training unless given."
    parser.add_argument("--simulations", metavar="N", help=text)


def add_vary(parser: ArgumentParser) -> None:
    text = "A setting and its values. Repeat it for all combinations, or pair up as K+L=A+X,B+Y."
    parser.add_argument("--vary", action="append", default=[], metavar="KEY=A,B", help=text)


def add_report_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--episodes", default="30", metavar="N", help="Evaluation episodes per run (30)."
    )
    parser.add_argument(
        "--reach", type=float, metavar="SCORE", help="Report the time to this score."
    )
    text = "Use is_success, or one of --info-keys, in the score's place."
    parser.add_argument("--rank-by", metavar="KEY", help=text)
    text = "Names for the arms in the report, one for each."
    parser.add_argument("--labels", default="", metavar="A,B", help=text)
    text = "The arms to show first, by their labels."
    parser.add_argument("--order", default="", metavar="B,A", help=text)


def value_hint(name: str, kind: Any) -> str:
    return "|".join(get_args(kind)) if get_origin(kind) is Literal else _HINTS.get(name, "N")

"""Score a run's policy on whole games."""

import json
from argparse import ArgumentParser
from typing import Any

from gmac_dist.cli.flags import add_checkpoint, add_run_arguments, add_simulations
from gmac_dist.cli.quiet import environments_aside

_OPPONENTS = {
    "random": "a random player",
    "search": "OpenSpiel's search",
    "imitation": "its own imitation policy",
    "perfect": "perfect play",
}


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    parser.add_argument("--episodes", default="30", metavar="N", help="Games to play (30).")
    parser.add_argument("--seed", default="0", metavar="N", help="Seeds games and actions (0).")
    parser.add_argument("--video", metavar="FILE", help="Also film one game, as an .mp4 file.")
    add_simulations(parser)
    parser.add_argument(
        "--json", dest="as_json", action="store_true", help="Print mean, std and scores as JSON."
    )


def run(as_json: bool, **options: Any) -> None:
    from gmac_dist.driver.evaluate import evaluate

    with environments_aside():
        result = evaluate(**options)
    video = f"\nVideo: {options['video']}" if options["video"] else ""
    describe = _describe_games if "opponents" in result else _describe_scores
    print(json.dumps(result) if as_json else describe(result) + video)


def _describe_scores(result: dict[str, Any]) -> str:
    scores = result["scores"]
    return (
        f"Score {result['mean']:,.1f} ± {result['std']:,.1f} over {len(scores)} episodes "
        f"(from {min(scores):,.1f} to {max(scores):,.1f})"
    )


def _describe_games(result: dict[str, Any]) -> str:
    lines = (
        f"Against {_OPPONENTS[name] + ':':26} win rate {games['win_rate']:4.0%}  "
        f"({games['wins']} won, {games['draws']} drawn, {games['losses']} lost)"
        for name, games in result["opponents"].items()
    )
    return "\n".join([f"With {result['simulations']} simulations per move", *lines])

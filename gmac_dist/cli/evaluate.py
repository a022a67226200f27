"""Score a run's newest checkpoint on whole games."""

import json
import sys
from argparse import ArgumentParser
from contextlib import redirect_stdout

from gmac_dist.cli.flags import add_run_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--episodes", default="30", metavar="N", help="Games to play (30).")
    parser.add_argument("--seed", default="0", metavar="N", help="Seeds games and actions (0).")
    parser.add_argument(
        "--json", dest="as_json", action="store_true", help="Print mean, std and scores as JSON."
    )


def run(path: str, env: str | None, episodes: str, seed: str, as_json: bool) -> None:
    from gmac_dist.driver.saved import evaluate

    with redirect_stdout(sys.stderr):  # An environment's own prints would spoil the JSON.
        result = evaluate(path, episodes=episodes, seed=seed, env=env)
    scores = result["scores"]
    sentence = (
        f"Score {result['mean']:,.1f} ± {result['std']:,.1f} over {len(scores)} episodes "
        f"(from {min(scores):,.1f} to {max(scores):,.1f})"
    )
    print(json.dumps(result) if as_json else sentence)

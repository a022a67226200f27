"""The commands that use a stored run."""

import json
import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import Any

from gmac_dist.analysis.inspection.plan import Plan
from gmac_dist.cli.flags import add_checkpoint, add_device, add_run_arguments, add_simulations
from gmac_dist.config.consent import Consent

_OPPONENTS = {
    "random": "a random player",
    "search": "OpenSpiel's search",
    "imitation": "its own imitation policy",
    "perfect": "perfect play",
}


def evaluate_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    add_device(parser)
    parser.add_argument("--episodes", default="30", metavar="N", help="Episodes to run (30).")
    parser.add_argument(
        "--seed", default="0", metavar="N", help="Seeds environments and actions (0)."
    )
    parser.add_argument("--video", metavar="FILE", help="Also record one episode as an .mp4 file.")
    text = "Cut longer episodes (27,000, or the environment's own limit if that is higher)."
    parser.add_argument("--max-episode-steps", metavar="N", help=text)
    text = "Play a variant of the environment, with these arguments changed."
    parser.add_argument("--env-kwargs", metavar="KEY=VALUE,...", help=text)
    text = "More numbers to take from each episode's last info."
    parser.add_argument("--info-keys", metavar="A,B", help=text)
    add_simulations(parser)
    parser.add_argument(
        "--json", dest="as_json", action="store_true", help="Print mean, std and scores as JSON."
    )


def evaluate(as_json: bool, **options: Any) -> None:
    """Score a run's policy on whole episodes."""
    from gmac_dist.run.evaluate import evaluate as evaluate_run

    with _environments_aside():
        result = evaluate_run(**options)
    video = f"\nVideo: {options['video']}" if options["video"] else ""
    describe = _describe_games if "opponents" in result else _describe_scores
    print(json.dumps(result) if as_json else describe(result) + video)


def _describe_scores(result: dict[str, Any]) -> str:
    scores = result["scores"]
    cut = f"\n{result['cut']} of them were cut at {result['max_episode_steps']:,} steps, unfinished"
    return (
        f"Score {result['mean']:,.1f} ± {result['std']:,.1f} over {len(scores)} episodes "
        f"(from {min(scores):,.1f} to {max(scores):,.1f}), "
        f"with the weights of step {result['steps']:,}{cut if result['cut'] else ''}"
        + "".join(f"\nMean {key}: {mean:,.4g}" for key, mean in result["info"].items())
    )


def _describe_games(result: dict[str, Any]) -> str:
    lines = (
        f"Against {_OPPONENTS[name] + ':':26} win rate {games['win_rate']:4.0%}  "
        f"({games['wins']} won, {games['draws']} drawn, {games['losses']} lost)"
        for name, games in result["opponents"].items()
    )
    heading = f"With {result['simulations']} simulations per move, at step {result['steps']:,}"
    return "\n".join([heading, *lines])


def status_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="DIR", help="The run folder, or its s3:// URL.")
    parser.add_argument("--json", dest="as_json", action="store_true", help="Print it as JSON.")


def status(path: str, as_json: bool) -> None:
    """Show a run's progress and its workers' health, while it goes on or afterwards."""
    from gmac_dist.run.status import describe_status, read_status

    found = read_status(path)
    print(json.dumps(found) if as_json else describe_status(found))


def inspect_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    add_device(parser)
    for flag, default, text in (
        ("--steps", "3000", "Most steps of the episode to play"),
        ("--states", "4", "States, evenly spaced, from which to sample real returns"),
        ("--returns", "64", "Real returns from each state"),
        ("--seed", "0", "Seeds the episode and the actions"),
    ):
        parser.add_argument(flag, default=default, metavar="N", help=f"{text} ({default}).")
    parser.add_argument("--at", default="", metavar="I,J", help="Take the states at these steps.")
    parser.add_argument("--out", type=Path, metavar="DIR", help="Where to write (the run folder).")


def inspect(path: str, checkpoint: str, out: Path | None, device: str, **options: Any) -> None:
    """Show the critic's return distribution along an episode, and compare it with real returns."""
    plan = Plan.parse(**{part.name: options.pop(part.name) for part in fields(Plan)})
    from gmac_dist.analysis.inspection.report import inspect_run

    with _environments_aside():
        consent = Consent.from_arguments(**options)
        findings = inspect_run(Path(path), consent, checkpoint, plan, out, device)
    print(findings)


def export_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    parser.add_argument("--out", metavar="FILE", help="Where to write (policy.onnx in DIR).")


def export(**options: Any) -> None:
    """Write a run's policy and critic as one ONNX model, preprocessing included."""
    from gmac_dist.algorithms.stored import export as export_policy

    print(f"Model: {export_policy(**options)}")


def play_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="DIR", help="The run folder, or its s3:// URL.")
    parser.add_argument("--second", action="store_true", help="Let the agent move first.")
    add_simulations(parser)
    add_checkpoint(parser)


def play(path: str, second: bool, simulations: str | None, checkpoint: str) -> None:
    """Play against a self-play run's agent, in the terminal."""
    from gmac_dist.networks.threads import cpu_threads
    from gmac_dist.selfplay.stored import StoredGame
    from gmac_dist.selfplay.terminal import play_in_terminal

    agent = StoredGame.open(path, Consent(), checkpoint).agent(simulations)
    with cpu_threads(1):
        play_in_terminal(agent, side=agent.game.start().current_player() ^ second)


@contextmanager
def _environments_aside() -> Iterator[None]:
    """Keeps what environments print and open out of a command's result."""
    # Gymnasium draws with pygame, which would look for a screen and a sound card.
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    with redirect_stdout(sys.stderr):
        yield

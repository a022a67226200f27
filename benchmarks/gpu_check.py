"""Everything that needs a GPU, most valuable first, in under nine minutes.

    make gpu-check
    python benchmarks/gpu_check.py               # without make; needs the extras dev and bench
    python benchmarks/gpu_check.py --stand-in    # tries this script without a GPU, in small

Each row of the table is printed, and added to table.md in --out, as soon as it is known.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import pandas as pd
import psutil

from gmac_dist.machine import cpu_name, usable_cores

HERE = Path(__file__).resolve().parent
BUDGET = 520  # Seconds for all checks.
GRACE = 8  # Seconds that a command gets to save after its time is up.
SMALL = ["--envs=4", "--rollout=4", "--minibatch=16", "--epochs=1", "--precision=float32"]
Rows = Iterator[tuple[str, str]]


class CheckFailedError(Exception):
    pass


class Checks:
    """Everything runs in a process of its own, so that one crash costs one row."""

    def __init__(self, out: Path, stand_in: bool) -> None:
        self.out, self.small = out, stand_in
        self.environment = dict(os.environ)
        if stand_in:
            paths = [str(HERE.parent / "tests/gpu/site"), *filter(None, [os.getenv("PYTHONPATH")])]
            self.environment["PYTHONPATH"] = os.pathsep.join(paths)
        self.deadline = time.monotonic() + BUDGET * (4 if stand_in else 1)

    def tests(self) -> Rows:
        processes = f"--numprocesses={min(6, usable_cores() // 2)}"
        chosen = "tests/gpu/test_captures.py" if self.small else "tests/gpu"
        text = self.python("tests", 110, "-m", "pytest", "-q", processes, chosen, plain=True)
        yield "The CUDA tests", text.splitlines()[-1]

    def breakout(self) -> Rows:
        summary = self.train("breakout", 70, "Breakout", "--seconds=50")
        num_envs = sum(worker["slots"] for worker in summary["worker_placement"])
        code = f"import throughput; print(throughput.ceiling({num_envs}, 'breakout'))"
        ceiling = float(self.python("ceiling", 30, "-c", code, cwd=HERE, plain=True).split()[-1])
        rate = summary["steps_per_second"]
        yield "Breakout, defaults", f"{speed(summary)}; {rate / ceiling:.0%} of {ceiling:,.0f}"
        on_cpu = pd.read_csv(HERE / "breakout_on_a_cpu.csv", comment="#")
        ours = curve(self.out / "breakout")
        points = (
            f"{score_at(ours, steps)} against {score:.1f} at {steps // 1000}k"
            for steps, score in zip(on_cpu["steps"], on_cpu["score"], strict=True)
        )
        yield "Breakout's score, against the CPU's", "; ".join(points)

    def pong(self) -> Rows:
        summary = self.train("pong", 80, "Pong", "--target-score=18", "--seconds=65")
        reached = "+18" if summary["stopped_by"] == "target_score" else "not at +18"
        when = f"after {summary['seconds']:.0f} s and {summary['steps']:,} steps"
        yield "Pong, defaults", f"{reached} {when}; {speed(summary)}"

    def gradient_workers(self) -> Rows:
        workers = f"--workers={min(4, usable_cores())}"
        for algo in ("a3c", "a2c", "ppo"):
            flags = f"--algo={algo}", "--send=gradients", workers, "--seconds=24"
            yield f"{algo.upper()}, gradient workers", speed(self.train(algo, 40, "Pong", *flags))

    def paper_workload(self) -> Rows:
        flags = "--preset=paper", "--network=nature", "--schedule=pipelined", "--seconds=28"
        summary = self.train("paper", 45, "Pong", *flags)
        yield "The paper workload", speed(summary)
        sizes = (4, 1, 1) if self.small else (64, usable_cores(), 8)
        text = self.python("rllib", 90, HERE / "rllib_ppo.py", *sizes, plain=True)
        rate = float(re.findall(r"^[\d.]+$", text, re.MULTILINE)[-1])
        lead = summary["steps_per_second"] / rate
        yield "The same in RLlib", f"{rate:,.0f} steps/s; gmac-dist is {lead:.1f}x"

    def profile(self) -> Rows:
        for role, seconds in self.summary("breakout")["time_breakdown"].items():
            shares = (
                f"{name} {part / sum(seconds.values()):.0%}" for name, part in seconds.items()
            )
            yield f"Breakout, time of the {role}", ", ".join(shares)
        text = self.python("profile", 35, HERE / "profile_update.py", *SMALL * self.small)
        yield "One chunk and one update, by themselves", text.splitlines()[-1]

    def train(self, name: str, seconds: float, *arguments: str) -> dict:
        small = [*SMALL, "--steps=96", "--seconds=none"] * self.small
        command = "-m", "gmac_dist", "train", *arguments, *small, "--device=cuda"
        if "eagerly" in self.python(name, seconds, *command, "--out", self.out / name):
            raise CheckFailedError(f"a step fell back to running eagerly; see {name}.log")
        return self.summary(name)

    def summary(self, name: str) -> dict:
        return pd.read_json(self.out / name / "summary.json", typ="series").to_dict()

    def python(
        self, name: str, seconds: float, *arguments: object, cwd: Path = HERE.parent, plain=False
    ) -> str:
        """Its output. A `plain` process gets no stand-in."""
        left = self.deadline - time.monotonic() - GRACE
        if left < 10:
            raise CheckFailedError("no time was left")
        command, log = [sys.executable, *map(str, arguments)], self.out / f"{name}.log"
        environment = None if plain else self.environment
        with log.open("w") as file:
            process = psutil.Popen(command, stdout=file, stderr=file, cwd=cwd, env=environment)
        try:
            status = process.wait(min(left, seconds * (4 if self.small else 1)))
        except psutil.TimeoutExpired:
            stop(process)
            raise CheckFailedError(f"it took too long; see {log.name}") from None
        text = log.read_text().strip()
        if status:
            raise CheckFailedError(f"{text.splitlines()[-1][:200]}; see {log.name}")
        return text


def stop(process: psutil.Popen) -> None:
    family = [process, *process.children(recursive=True)]
    process.terminate()
    for survivor in psutil.wait_procs(family, GRACE)[1]:
        survivor.kill()


def speed(summary: dict) -> str:
    start = f"first step at {summary['startup_seconds']:.0f} s"
    return f"{start}, then {summary['steps_per_second']:,.0f} steps/s"


def curve(run: Path) -> pd.Series:
    """The mean of the last 20 games, by step."""
    return pd.read_csv(run / "episodes.csv", index_col="steps")["score"].rolling(20).mean().dropna()


def score_at(scores: pd.Series, steps: int) -> str:
    near = scores[abs(scores.index - steps) <= 10_000]
    return f"{median(near):.1f}" if len(near) else "none"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = ["tests", "breakout", "pong", "gradient_workers", "paper_workload", "profile"]
    parser.add_argument("checks", nargs="*", help=f"some of {', '.join(names)} (all)")
    parser.add_argument("--out", type=Path, default=time.strftime("runs/gpu-check-%Y%m%d-%H%M%S"))
    parser.add_argument("--stand-in", action="store_true", help="its figures mean nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(names):
        parser.error(f"there is no check called {unknown.pop()}")
    (out := arguments.out.resolve()).mkdir(parents=True, exist_ok=True)
    checks, failures = Checks(out, arguments.stand_in), 0

    def write(line: str) -> None:
        print(line, flush=True)
        with (out / "table.md").open("a") as table:
            print(line, file=table)

    code = "import gmac_dist, torch as t; print(t.cuda.get_device_name(), '/ Torch', t.__version__)"
    try:
        gpu = checks.python("hardware", 40, "-c", code).splitlines()[-1]
    except CheckFailedError as failure:
        parser.error(f"Torch finds no GPU ({failure}). --stand-in tries the script without one.")
    write(f"{gpu}, with {usable_cores()} cores of {cpu_name()}.\n\n| Check | Result |\n|---|---|")
    for name in arguments.checks or names:
        try:
            for row in getattr(checks, name)():
                write(f"| {' | '.join(row)} |")
        except (CheckFailedError, FileNotFoundError) as failure:
            failures += 1
            write(f"| {name} | FAILED: {failure} |")
    print(f"\nThe table and the logs are in {out}")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())

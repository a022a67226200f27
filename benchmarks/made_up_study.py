"""Times `gmac report` on a study of 57 games, 3 arms and 5 seeds, whose scores are made up."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gmac_dist.analysis.experiments.arms import folder_name, label
from gmac_dist.analysis.experiments.atari57 import expand_suite
from gmac_dist.analysis.experiments.study import Entry, Study
from gmac_dist.config import Request

SUMMARY = {
    "steps": 10_000_000,
    "seconds": 1000.0,
    "steps_per_second": 10_000.0,
    "staleness_mean": 0.5,
    "staleness_counts": [1, 1],
    "dropped_steps": 0,
    "workers_lost": 0,
    "stopped_by": "steps",
    "workers": 2,
    "device": "cpu",
    "learner_threads": 1,
    "time_breakdown": {"learner": {"learning": 1, "waiting": 3}, "workers": {"emulation": 4}},
    "gpu_use": None,
    "peak_memory_mb": {"learner": 500, "worker": 400},
    "hardware": {"cpu": "any", "gpu": None},
}


def write_study(
    folder: Path, envs: list[str], arms: list[dict], seeds: int, episodes: int = 200
) -> None:
    """The scores of arm i climb in a straight line to 10 (i + 1) + seed."""
    entries = {
        f"{folder_name(env)}/{folder_name(label(arm))}": Entry(
            arm=arm,
            values=Request.parse({"env": env} | arm)
            .resolve("cpu", images=True, atari=True)
            .model_dump(),
        )
        for env in envs
        for arm in arms
    }
    study = Study(
        varied=list(arms[0]), episodes=30, share={}, seeds=list(range(seeds)), entries=entries
    )
    for name, seed, entry in study.runs():
        run, final = folder / name, 10 * (arms.index(entry.arm) + 1) + seed
        run.mkdir(parents=True)
        done = np.linspace(0, 1, episodes)
        columns = np.column_stack(
            [done * SUMMARY["steps"], done * SUMMARY["seconds"], done * final]
        )
        np.savetxt(
            run / "episodes.csv", columns, "%g", ",", header="steps,seconds,score", comments=""
        )
        evaluation = {"mean": final, "std": 0, "scores": [final] * 30, "steps": SUMMARY["steps"]}
        evaluation |= {"seed": seed, "cut": 0}
        (run / "evaluation.json").write_text(json.dumps(evaluation))
        (run / "summary.json").write_text(json.dumps(SUMMARY | {"episodes": episodes}))
    study.write(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(sys.argv[1] if sys.argv[1:] else scratch)
        algos = [{"algo": algo} for algo in ("a3c", "a2c", "ppo")]
        write_study(out, expand_suite(["atari57"]), algos, seeds=5, episodes=10_000)
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "gmac_dist", "report", out], check=True)
        print(f"855 runs of 10,000 episodes each: {time.perf_counter() - began:.1f} s")

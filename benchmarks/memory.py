"""Memory of a run, and of the same run when it has gone on ten times as long.

    python benchmarks/memory.py [--steps 30000] [flags of gmac train]

Counts the proportional set size of all its processes, Ray's and the object store included.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=30_000)
    arguments, flags = parser.parse_known_args()
    peaks = dict.fromkeys((arguments.steps, 10 * arguments.steps), 0)
    with tempfile.TemporaryDirectory() as out:
        train = ["train", "Pong", *flags, "--steps", str(11 * arguments.steps), "--out", out]
        run = psutil.Popen([sys.executable, "-m", "gmac_dist", *train], stdout=subprocess.DEVNULL)
        while run.poll() is None:
            time.sleep(1)
            with suppress(psutil.Error, OSError, ValueError):  # Starting, or ending.
                steps = int(Path(out, "metrics.csv").read_text().splitlines()[-1].split(",")[0])
                size = sum(p.memory_full_info().pss for p in (run, *run.children(recursive=True)))
                peaks |= {limit: max(peak, size) for limit, peak in peaks.items() if steps <= limit}
    for limit, peak in peaks.items():
        print(
            f"Peak to {limit:,} steps: {peak / 2**20:,.0f} MiB ({peak / min(peaks.values()):.2f}x)"
        )


if __name__ == "__main__":
    main()

"""Default Atari training on a quiet machine, beside a busy process, and beside a second run.

python benchmarks/contention.py
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from throughput import steady_summary

BUSY = "while True: pass"
COMES_AND_GOES = """
import time
while True:
    end = time.monotonic() + 2
    while time.monotonic() < end: pass
    time.sleep(2)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("env", nargs="?", default="Krull")
    parser.add_argument("--seconds", type=float, default=12, help="to measure each run (12)")
    parser.add_argument("--rounds", type=int, default=3, help="to take the median of (3)")
    arguments = parser.parse_args()

    def rate(_: object = None) -> float:
        values = {"env": arguments.env, "device": "cpu"}
        return steady_summary(values, arguments.seconds)["steps_per_second"]

    def beside(script: str) -> float:
        with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as other:
            try:
                return rate()
            finally:
                other.kill()

    def slower_of_two() -> float:
        with ThreadPoolExecutor(2) as pool:
            return min(pool.map(rate, range(2)))

    cases = {
        "Nothing": rate,
        "A process that keeps one core busy": lambda: beside(BUSY),
        "The same, two seconds on and two off": lambda: beside(COMES_AND_GOES),
        "A second run": slower_of_two,
    }
    rounds = [[case() for case in cases.values()] for _ in range(arguments.rounds)]
    rates = [median(column) for column in zip(*rounds, strict=True)]
    print("| Beside the run | Steps/s | Share |\n|---|---|---|")
    for name, found in zip(cases, rates, strict=True):
        print(f"| {name} | {found:,.0f} | {found / rates[0]:.0%} |")


if __name__ == "__main__":
    main()

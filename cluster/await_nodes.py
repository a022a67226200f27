#!/usr/bin/env python
"""Wait until a Ray cluster has all its nodes, so that a run is planned for the whole of it."""

import argparse
import time

import ray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, help="the head included")
    parser.add_argument("--address", default="auto")
    arguments = parser.parse_args()
    ray.init(arguments.address, logging_level="ERROR", log_to_driver=False)
    joined: list[str] = []
    while len(joined) < arguments.nodes:
        time.sleep(1)
        alive = sorted(node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"])
        if alive != joined:
            print(f"{len(alive)} of {arguments.nodes} nodes: {', '.join(alive)}", flush=True)
        joined = alive


if __name__ == "__main__":
    main()

"""The environment of soak.py: CartPole that notes when, and in which process, it is stepped."""

import os
import time
from pathlib import Path

import gymnasium


class Heartbeat(gymnasium.Wrapper):
    last = 0.0

    def step(self, action):
        if (now := time.monotonic()) - Heartbeat.last > 0.02:
            Heartbeat.last = now
            with Path(os.environ["HEARTBEATS"], os.environ["NODE"]).open("a") as file:
                file.write(f"{now} {os.getpid()}\n")
        return super().step(action)


gymnasium.register("Heartbeat-v0", lambda: Heartbeat(gymnasium.make("CartPole-v1")))

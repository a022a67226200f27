"""An environment with a Dict observation and a MultiDiscrete action, inside a wrapper."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete

import gmac_dist


class Walk(gymnasium.Env):
    """Walk to the goal, at a cost of 1 for each step."""

    def __init__(self, size):
        self.size = size
        square = Box(0, size - 1, (2,), np.int64)
        self.observation_space = Dict(position=square, goal=square)
        self.action_space = MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.integers(self.size, size=(2, 2))
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action):
        self.position = np.clip(self.position + action, 0, self.size - 1)
        arrived = np.array_equal(self.position, self.goal)
        return {"position": self.position, "goal": self.goal}, -1.0, arrived, False, {}


limit = partial(gymnasium.wrappers.TimeLimit, max_episode_steps=30)
run = gmac_dist.train(Walk, env_kwargs={"size": 5}, wrappers=[limit], steps="30k")
score = gmac_dist.evaluate(run.path, env=Walk, wrappers=[limit])["mean"]
print(f"{-score:.1f} steps to the goal")

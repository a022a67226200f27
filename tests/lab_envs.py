"""Environments with masks, nested actions, grids, infos and batches, whose answers are known."""

import os
import warnings
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from gmac_dist import TrainingError
from tests.toys import Toy


class Masked(gymnasium.Env):
    """Allows two of five actions, pays 1 for the higher of them, and ends the run on any other."""

    action_space = Discrete(5, start=3)

    def __init__(self, form="info", length=4):
        self.form, self.length = form, length
        seen = Box(0, 1, (5,), np.float32)
        in_observation = Dict(seen=seen, action_mask=MultiBinary(5))
        self.observation_space = in_observation if form == "observation" else seen
        if form == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.deal()

    def step(self, action):
        if not self.mask[action - 3]:
            raise TrainingError(f"{action} is illegal")
        self.t += 1
        reward = float(action - 3 == self.mask.nonzero()[0][-1])
        observation, info = self.deal()
        return observation, reward, False, self.t == self.length, info

    def deal(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0, 0]))
        seen = self.mask.astype(np.float32)
        if self.form == "observation":
            return {"seen": seen, "action_mask": self.mask}, {}
        return seen, {"action_mask": self.mask} if self.form == "info" else {}


class Nested(gymnasium.Env):
    """Pays up to 3: for naming what it shows, for aiming at it, and for a switch. One is masked."""

    observation_space = Discrete(3)
    action_space = Dict(
        [
            ("move", Tuple([Box(10, 14, (2,)), MultiDiscrete([2, 3], start=[1, 4])])),
            ("kind", Discrete(3, start=-1)),
        ]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(3))
        switches = np.int8([1, 1]), np.int8([1, 0, 1])
        return self.shown, {"action_mask": {"move": (None, switches), "kind": np.int8([1, 1, 1])}}

    def step(self, action):
        (aim, switches), kind = action["move"], action["kind"]
        if not self.action_space.contains(action) or switches[1] == 5:
            raise TrainingError(f"{action} is illegal")
        reward = (
            int(kind + 1 == self.shown) + int(switches[0] == 2) + 1 - abs(aim[0] - 11 - self.shown)
        )
        return self.shown, float(reward), True, False, {}


class Board(Toy):
    """A grid with one lit cell, and a mask that the run may ignore. Pays for naming its half."""

    observation_space = Box(0, 1, (3, 3, 2), bool)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.int8([1, 1])}

    def step(self, action):
        self.paid = float(action == self.lit % 2)
        return *super().step(action)[:4], {"action_mask": np.int8([1, 1])}

    def observe(self):
        self.lit = int(self.np_random.integers(18))
        return (np.arange(18) == self.lit).reshape(3, 3, 2)

    def pay(self, action):
        return self.paid


class Reporting(Toy):
    """Succeeds if its last action is 1. Only the last info has the true numbers."""

    def __init__(self, distance=7.5, chatty=False):
        super().__init__()
        self.distance, self.chatty = distance, chatty

    def step(self, action):
        *result, terminated, truncated, _ = super().step(action)
        if self.chatty and self.t == 1:
            print("from Python")
            warnings.warn("a warning", stacklevel=1)
            os.write(2, b"from compiled code\n")
        info = {"is_success": np.bool_(action), "distance": self.distance, "score": -1, "name": "x"}
        return *result, terminated, truncated, info if terminated else {"distance": 0.0}

    def pay(self, action):
        return float(action) * (self.t == self.length)


class Uneven(Toy):
    """Ends after one to four steps, in either way. Pays 1 a step, and observes the step count."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.integers(1, 5)
        self.ending = self.np_random.choice(["terminated", "truncated"])
        return result

    def step(self, action):
        return *super().step(action)[:4], {"is_success": self.length % 2}


def batched(num_envs, env=Uneven, mode="NextStep", wrapped=False, **keywords):
    make = partial(env, **keywords)
    envs = SyncVectorEnv([make] * num_envs, autoreset_mode=AutoresetMode(mode))
    return VectorWrapper(envs) if wrapped else envs

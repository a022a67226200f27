"""Small environments whose right answers are known."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple


class Toy(gymnasium.Env):
    """Observes `centre` plus the step count, and pays `reward` for each of `length` steps."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float32)
    action_space = Discrete(2)

    def __init__(self, length=3, reward=1.0, ending="terminated", centre=0.0, delay=0.0):
        self.length, self.reward, self.ending = length, reward, ending
        self.centre, self.delay = centre, delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        if self.delay:
            time.sleep(self.delay)
        end = self.t >= self.length
        flags = (end and self.ending != other for other in ("truncated", "terminated"))
        return self.observe(), self.pay(action), *flags, {}

    def observe(self):
        return np.float32([self.centre + self.t])

    def pay(self, action):
        return self.reward


class TwoPeaks(Toy):
    """After three steps a fair coin pays -2 or +2."""

    def pay(self, action):
        return self.np_random.choice([-2.0, 2.0]) * (self.t == self.length)


class Noisy(Toy):
    def observe(self):
        return np.float32([self.centre + self.np_random.normal()])


class BigImages(Toy):
    observation_space = Box(0, 255, (40, 40, 40), np.uint8)

    def observe(self):
        return np.full((40, 40, 40), self.t, np.uint8)


class Poisoned(Toy):
    """After `healthy` steps, `field` is `value`."""

    def __init__(self, field, value, healthy=200):
        super().__init__()
        self.field, self.value, self.healthy = field, value, healthy

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.healthy -= 1
        if self.healthy < 0 and self.field == "reward":
            reward = self.value
        elif self.healthy < 0:
            observation[0] = self.value
        return observation, reward, *rest


class Strict(gymnasium.Env):
    """Has the given spaces, and raises on an action outside them."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is outside {self.action_space}"
        return self.observation_space.sample(), 1.0, False, self.np_random.random() < 0.2, {}


def suffer(fault):
    if fault == "exit":
        os._exit(3)
    if fault == "hang":
        time.sleep(3600)
    raise RuntimeError("the gearbox fell off")


class Faulty(gymnasium.Wrapper):
    """CartPole that meets `fault` after `after` steps: always, or once for the file `fuse`."""

    def __init__(self, fault, fuse=None, after=100):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.fault, self.fuse, self.left = fault, fuse, after

    def step(self, action):
        self.left -= 1
        if self.left == 0 and self.blow():
            suffer(self.fault)
        return super().step(action)

    def blow(self):
        try:
            return self.fuse is None or Path(self.fuse).touch(exist_ok=False) is None
        except FileExistsError:
            return False


def make_toy():
    return Toy()


gymnasium.register("Toy-v0", Toy)
gymnasium.register("SlowToy-v0", Toy, kwargs={"delay": 0.002})


class Recall(gymnasium.Env):
    """Shows a cue, then three blanks. The last action earns 1 if it repeats the cue."""

    observation_space, action_space = Box(-1, 1, (2,), np.float32), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.t += 1
        end = self.t == 4
        return np.float32([0, self.t / 4]), float(end and action == self.cue), end, False, {}


class Match(gymnasium.Env):
    """One step. One part of the action must name the picture's bright half, and one the digit."""

    observation_space = Dict(
        picture=Box(0, 255, (1, 36, 40), np.uint8),
        more=Tuple([Discrete(3, start=1), Box(0, 2000, (2,), np.float32)]),
    )
    action_space = MultiDiscrete([2, 3], start=[0, 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = self.np_random.integers([0, 1], [2, 4])
        picture = np.zeros((1, 36, 40), np.uint8)
        picture[:, 18 * self.answer[0] :][:, :18] = 200
        self.seen = {"picture": picture, "more": (self.answer[1], np.float32([1000, 0.5]))}
        return self.seen, {}

    def step(self, action):
        return self.seen, float((action == self.answer).sum()), True, False, {}


gymnasium.register("Recall-v0", Recall)


class Sides(Toy):
    """Three steps. Each pays for naming the picture's brighter half."""

    observation_space, action_space = Box(0, 255, (36, 36, 3), np.uint8), Discrete(2)

    def step(self, action):
        self.t += 1
        reward = float(action == self.side)
        return self.observe(), reward, self.t == self.length, False, {}

    def observe(self):
        self.side = self.np_random.integers(2)
        picture = self.np_random.integers(40, size=(36, 36, 3), dtype=np.uint8)
        picture[:, 18 * self.side :][:, :18] += 180
        return picture

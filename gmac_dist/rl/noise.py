"""Random numbers that are a pure function of a key.

Every step of every environment has its own key. Whoever holds the key draws the same numbers,
so results do not depend on which worker, process or device does the drawing.
"""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

# SplitMix64 (Steele, Lea and Flood 2014), its constants written as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


class Purpose(IntEnum):
    TRAINING = 1
    EVALUATION = 2
    RESET = 3
    STEP = 4
    ACTION = 5
    REPLACEMENT = 6
    COMPONENT = 7
    MINIBATCH = 8
    CORRECTION = 9
    FRACTION = 10
    TRAINED_FRACTION = 11
    SUCCESSOR = 12
    EPISODE = 13


def env_keys(seed: int, env_ids: range, generation: int, purpose: Purpose) -> Tensor:  # [B]
    """The root key of each environment. `generation` changes whenever one is restarted."""
    sequences = (np.random.SeedSequence(seed, spawn_key=(s, generation, purpose)) for s in env_ids)
    words = np.concatenate([sequence.generate_state(1, np.uint64) for sequence in sequences])
    return torch.from_numpy(words.view(np.int64))


def derive(keys: Tensor, purpose: Purpose, count: int, start: int = 0) -> Tensor:  # [..., count]
    """Numbers `start` to `start + count` of each key's stream. Each is itself a key."""
    first = (purpose << 48) + start
    words = keys.unsqueeze(-1) + torch.arange(first, first + count, device=keys.device) * _INCREMENT
    for shift, multiplier in _ROUNDS:
        words ^= _top_bits(words, 64 - shift)
        words *= multiplier
    return words.bitwise_xor_(_top_bits(words, 33))


def child(keys: Tensor, purpose: Purpose) -> Tensor:  # [...]
    return derive(keys, purpose, 1).squeeze(-1)


def uniform(keys: Tensor, purpose: Purpose, count: int) -> Tensor:  # [..., count]
    """Float32 draws strictly between 0 and 1."""
    return (_top_bits(derive(keys, purpose, count), 23).float() + 0.5) * 2**-23


def reset_seeds(keys: Tensor) -> np.ndarray:  # [B]
    """A seed for each environment, below 2^31 as the Atari emulator demands."""
    return _top_bits(child(keys, Purpose.RESET), 31).numpy()


def _top_bits(words: Tensor, bits: int) -> Tensor:
    return (words >> (64 - bits)).bitwise_and_(2**bits - 1)

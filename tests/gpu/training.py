"""Trains the same job on the CPU and on the GPU."""

import logging
from contextlib import closing
from logging.handlers import BufferingHandler

import numpy as np
import torch

from tests.support import make_learner


def train(job, device, workers=1):
    """The model's weights as one vector. Fails if a step has fallen back to running eagerly."""
    logging.getLogger("gmac_dist").addHandler(notices := BufferingHandler(100))
    try:
        with closing(make_learner(job, workers, device)) as learner:
            while not learner.advance(0, 1e-3).stopped_by:
                # Memory that a graph wrongly let go of is overwritten by these.
                [torch.full((4**n,), torch.nan, device=device) for n in range(9)]
            weights = as_vector(learner.snapshot())
    finally:
        logging.getLogger("gmac_dist").removeHandler(notices)
    assert not [record.getMessage() for record in notices.buffer]
    return weights


def as_vector(snapshot):
    """Without the normalisers, whose large numbers would hide the rest."""
    arrays = snapshot.section("model")
    return np.concatenate([arrays[n].ravel() for n in sorted(arrays) if "scaling" not in n])


def assert_same_training(found, expected, start, tolerance=0.02):
    """The two differ by a small share of how far training has moved the weights."""
    moved = np.linalg.norm(expected - start)
    assert moved > 0
    assert (gap := np.linalg.norm(found - expected) / moved) < tolerance, gap


def assert_gpu_equals_cpu(job, workers=1):
    start = as_vector(job.first_snapshot())
    assert_same_training(train(job, "cuda", workers), train(job, "cpu", workers), start)

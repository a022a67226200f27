"""Ray Tune searches for a learning rate. Each trial trains in its own process, on one core."""

import tempfile

from ray import tune

import gmac_dist


def trial(settings):
    def report(row):
        if row["score"] is not None:
            tune.report({"score": row["score"], "steps": row["steps"]})

    gmac_dist.train("CartPole-v1", workers=0, steps="20k", callback=report, quiet=True, **settings)


with tempfile.TemporaryDirectory() as storage:
    results = tune.Tuner(
        trial,
        param_space={"lr": tune.grid_search([1e-6, 1e-3])},
        run_config=tune.RunConfig(storage_path=storage, verbose=0),
    ).fit()
    best = results.get_best_result("score", "max").config
print("best:", best)

"""Your own algorithm: PPO with a head of its own, which predicts each step's reward."""

from torch import nn

import gmac_dist


class RewardPrediction(gmac_dist.PPO):
    reward_weight: float = 0.5

    def __init__(self, model, settings):
        super().__init__(model, settings)
        self.head = nn.Linear(model.feature_size, 1)  # It is trained and saved with the model.

    def loss(self, batch, outputs):
        error = nn.functional.mse_loss(self.head(outputs.features).squeeze(-1), batch.rewards)
        self.log("reward_error", error)
        return super().loss(batch, outputs) + self.reward_weight * error


if __name__ == "__main__":
    run = gmac_dist.train("Pendulum-v1", algo=RewardPrediction, steps=60_000)
    print(run.metrics[["steps", "reward_error", "score"]])

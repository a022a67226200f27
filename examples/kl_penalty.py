"""Your own algorithm: PPO with a KL penalty whose weight falls to zero over the run.

gmac train CartPole-v1 --algo kl_penalty:KLPenalty --kl-weight 3
"""

import gmac_dist


class KLPenalty(gmac_dist.PPO):
    kl_weight: float = 1.0  # A setting, and so a flag.

    def loss(self, batch, outputs):
        log_ratios = outputs.log_probs - batch.log_probs
        kl = (log_ratios.expm1() - log_ratios).mean()  # An estimate that is never negative.
        weight = self.kl_weight * (1 - self.progress)
        self.log("kl_penalty", weight * kl)
        return super().loss(batch, outputs) + weight * kl


if __name__ == "__main__":
    run = gmac_dist.train("CartPole-v1", algo=KLPenalty, kl_weight=2, target_score=300)
    print(run.metrics[["steps", "kl", "kl_penalty", "score"]])

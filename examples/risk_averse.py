"""Your own algorithm: it values a state by the worse end of the critic's distribution."""

import gymnasium

import gmac_dist


class RiskAverse(gmac_dist.PPO):
    quantile: float = 0.25

    def advantages(self, trajectories):
        values = trajectories.distributions.quantile(self.quantile)
        next_values = trajectories.next_distributions.quantile(self.quantile)
        # With traces, sampled rewards would stand in for the quantile, and bring the mean back.
        one_step = trajectories.transitions._replace(traces=0 * values)
        return gmac_dist.gae(one_step, values, next_values)


class Gamble(gymnasium.Env):
    """Action 0 earns 1 for sure. Action 1 leads to a coin that pays 0 or 4, so 2 on average."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        state, self.state = self.state, 1 + action
        reward = [0, 1, 4 * self.np_random.integers(2)][state]
        return self.state, reward, state > 0, False, {}


if __name__ == "__main__":
    choices = {}
    for algo in (gmac_dist.PPO, RiskAverse):
        run = gmac_dist.train(Gamble, algo=algo, steps=20_000, workers=0, quiet=True)
        choices[algo.__name__] = gmac_dist.load(run.path).act(0, greedy=True)
    print(choices)  # PPO gambles, and RiskAverse does not.

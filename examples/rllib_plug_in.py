"""RLlib's PPO with GMAC's critic. Only the class of the config differs from plain PPO."""

from gmac_dist.rllib import GMACConfig

algorithm = (
    GMACConfig()
    .environment("CartPole-v1")
    .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
    .training(lr=1e-3, lambda_=0.95, train_batch_size_per_learner=2000, num_epochs=5, components=5)
    .debugging(seed=0)
    .build_algo()
)
for _ in range(50):
    score = algorithm.train()["env_runners"]["episode_return_mean"]
    print(f"score {score:.0f}")
    if score >= 200:
        break
algorithm.stop()

import numpy as np
import pytest
import torch
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.tune.search.variant_generator import generate_variants

from gmac_dist.rllib import GMACConfig
from gmac_dist.rllib.learner import TARGETS
from tests.toys import Toy


@pytest.mark.parametrize(
    "model", [{}, {"head_fcnet_hiddens": [8]}, {"use_lstm": True, "max_seq_len": 3}], ids=str
)
def test_the_targets_mean_is_rllibs_own_value_target(model):
    torch.manual_seed(0)
    config = GMACConfig().environment(
        observation_space=Toy.observation_space, action_space=Toy.action_space
    )
    config.training(gamma=0.9, lambda_=0.7, particles=4096, components=3).rl_module(
        model_config=model
    )
    config = PPOConfig().update_from_dict(config.to_dict())  # As Ray Tune does.
    learner, generator = config.build_learner(), np.random.default_rng(0)
    (module,) = learner.module.values()
    assert module.critic.linear.out_features == 3 * 3

    def episode(length, **ending):
        outputs = {"action_logp": [0.0] * length, "action_dist_inputs": [np.zeros(2, "f")] * length}
        if module.is_stateful():
            outputs["state_out"] = [module.get_initial_state()] * length
        observations = list(generator.normal(size=(length + 1, 1)).astype("f"))
        return SingleAgentEpisode(
            observations=observations,
            actions=[0] * length,
            rewards=list(generator.normal(size=length)),
            extra_model_outputs=outputs,
            len_lookback_buffer=0,
            **ending,
        ).to_numpy()

    episodes = [episode(4, terminated=True), episode(3, truncated=True), episode(5)]
    (columns,) = learner._learner_connector(
        rl_module=learner.module, batch={}, episodes=episodes, shared_data={}
    ).values()
    real = columns["loss_mask"]
    assert real.sum() == 12
    means = columns[TARGETS][real][:, 0].mean(-1)
    torch.testing.assert_close(means, columns["value_targets"][real], atol=0.06, rtol=0)


def test_ray_tune_can_search_over_the_critics_settings():
    config = GMACConfig().training(components=tune.grid_search([2, 3]), particles=tune.choice([8]))
    variants = [v["config"] for _, v in generate_variants({"config": config.to_dict()})]
    critics = [PPOConfig().update_from_dict(v).model_config["gmac_critic"] for v in variants]
    assert critics == [{"components": 2, "particles": 8}, {"components": 3, "particles": 8}]

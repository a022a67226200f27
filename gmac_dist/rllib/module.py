"""RLlib's default PPO module, with a Gaussian mixture in place of its last value layer."""

from dataclasses import replace
from typing import Any, cast

from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from torch import Tensor, nn

from gmac_dist.config import Settings
from gmac_dist.networks.critics.gmac import MixtureCritic
from gmac_dist.rl.mixture import GaussianMixture

CRITIC_KEY = "gmac_critic"


class GMACModule(DefaultPPOTorchRLModule):
    """RLlib's default PPO module, with a Gaussian mixture in place of the last value layer."""

    def setup(self) -> None:
        """Builds PPO's networks, and then the mixture critic."""
        super().setup()
        head = cast(PPOCatalog, self.catalog).vf_head_config
        model_config = cast(dict, self.model_config)
        hidden = list(head.hidden_layer_dims or ())
        # RLlib's value head then gives the features of its last hidden layer.
        self.vf = replace(head, output_layer_dim=None).build("torch") if hidden else nn.Identity()
        settings = Settings(env="any", **model_config.get(CRITIC_KEY, {}))
        self.critic = MixtureCritic([*head.input_dims, *hidden][-1], settings)

    def critic_features(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        """The mixture critic's input: the output of the value head's last hidden layer."""
        # RLlib squeezes a last axis of one away.
        features = cast(Tensor, super().compute_values(batch, embeddings))
        return features if self.critic.linear.in_features > 1 else features.unsqueeze(-1)

    def value_distribution(
        self, batch: dict[str, Any], embeddings: Tensor | None = None
    ) -> GaussianMixture:
        """The distribution of the discounted return from each observation in `batch`."""
        return self.critic.distribution(self.critic(self.critic_features(batch, embeddings), None))

    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        """The mean of `value_distribution`, which PPO uses for its advantages."""
        return self.value_distribution(batch, embeddings).mean

    def get_non_inference_attributes(self) -> list[str]:
        """The parts that only training needs: PPO's own, and the critic."""
        return [*super().get_non_inference_attributes(), "critic"]

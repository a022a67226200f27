import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from gmac_dist.config import Settings
from gmac_dist.networks.actions import CategoricalHead, GaussianHead, MultiCategoricalHead
from gmac_dist.networks.critics.gmac import MixtureCritic
from gmac_dist.networks.critics.scalar import ScalarCritic
from gmac_dist.networks.model import ActorCritic
from gmac_dist.rl.noise import Purpose, uniform
from tests.support import make_job


@pytest.mark.parametrize(
    ("critic", "count"),
    [("scalar", 462_469), ("gmac", 466_067), ("iqac", 544_901), ("iqac-e", 544_901)],
)
def test_the_papers_parameter_counts(critic, count):
    job = make_job("Breakout", preset="paper", critic=critic)
    model = ActorCritic.seeded(job.task.spaces, job.settings)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_bfloat16_stays_close_to_float32():
    job = make_job("Pong", network="nature")
    images = torch.randint(256, (4, 84, 84, 4), generator=torch.Generator().manual_seed(0)).byte()
    exact, fast = (
        ActorCritic.seeded(job.task.spaces, job.settings).place("cpu", precision)(images)
        for precision in ("float32", "bfloat16")
    )
    assert 0 < (fast - exact).norm() < 0.02 * exact.norm()


@torch.no_grad()
def test_categorical_samples_follow_their_probabilities():
    torch.manual_seed(0)
    head, features = CategoricalHead(3, 4), (10 * torch.randn(3)).expand(40_000, 3)
    reference = Categorical(logits=head.linear(features))
    actions = head.sample(features, uniform(torch.arange(40_000), Purpose.ACTION, 4))
    np.testing.assert_allclose(actions.bincount() / 40_000, reference.probs[0], atol=0.01)
    expected = reference.log_prob(actions), reference.entropy()
    torch.testing.assert_close(head.evaluate_actions(features, actions), expected)


@torch.no_grad()
def test_several_choices_are_independent_categoricals():
    torch.manual_seed(0)
    head, features = MultiCategoricalHead(3, [2, 4]), (10 * torch.randn(3)).expand(40_000, 3)
    first, second = (Categorical(logits=part) for part in head.logits(features).split([2, 4], 1))
    actions = head.sample(features, uniform(torch.arange(40_000), Purpose.ACTION, head.noise_size))
    together = (4 * actions[:, 0] + actions[:, 1]).bincount().view(2, 4) / 40_000
    np.testing.assert_allclose(together, first.probs[0].outer(second.probs[0]), atol=0.01)
    log_probs = first.log_prob(actions[:, 0]) + second.log_prob(actions[:, 1])
    expected = log_probs, first.entropy() + second.entropy()
    torch.testing.assert_close(head.evaluate_actions(features, actions), expected)


@torch.no_grad()
def test_gaussian_samples_follow_their_density():
    torch.manual_seed(0)
    head, features = GaussianHead(3, 2, None), (10 * torch.randn(3)).expand(40_000, 3)
    mean, spread = head.linear(features).chunk(2, -1)
    reference = Normal(mean, (spread.exp().log1p() + 0.0025).sqrt())
    actions = head.sample(features, head.noise(uniform(torch.arange(40_000), Purpose.ACTION, 2)))
    np.testing.assert_allclose(actions.mean(0), mean[0], atol=0.02)
    np.testing.assert_allclose(actions.std(0), reference.stddev[0], rtol=0.02)
    expected = reference.log_prob(actions).sum(-1), reference.entropy().sum(-1)
    torch.testing.assert_close(head.evaluate_actions(features, actions), expected)


def test_value_clipping_takes_the_worse_error():
    critic = ScalarCritic(1, Settings(env="any", value_clip=0.5))
    critic.linear = torch.nn.Identity()
    losses = critic.loss(torch.tensor([[2.0], [-1.0]]), torch.tensor([[2.0, 0.0], [2.0, 0.0]]))
    assert losses.tolist() == [1.5**2 / 2, 3**2 / 2]


@pytest.mark.parametrize("target", [0.0, 1e6])
@pytest.mark.parametrize("output", [0.0, 100.0, -100.0])
def test_a_collapsed_mixture_has_finite_loss_and_gradients(target, output):
    critic = MixtureCritic(1, Settings(env="any"))
    critic.linear = torch.nn.Identity()
    predictions = torch.zeros(1, 15)
    predictions[0, 0], predictions[0, 10:] = output, output
    point_mass = torch.tensor([[target], [0.0]]).expand(1, 2, 32)
    loss = critic.loss(predictions.requires_grad_(), point_mass).sum()
    loss.backward()
    assert loss.isfinite()
    assert predictions.grad.isfinite().all()

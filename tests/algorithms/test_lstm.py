from functools import partial

import numpy as np
import pytest
import torch

import gmac_dist
from gmac_dist.algorithms.update import Replica
from gmac_dist.networks.model import LSTM
from tests.support import first_weights, make_job, make_learner, make_worker
from tests.toys import Noisy


def test_unrolling_is_torchs_lstm_on_each_episode_by_itself():
    torch.manual_seed(0)
    lstm_state, reference = LSTM(3, 4), torch.nn.LSTM(3, 4)
    reference.load_state_dict({f"{k}_l0": v for k, v in lstm_state.cell.state_dict().items()})
    features, state = torch.randn(7, 1, 3), torch.randn(1, 8)
    episodes = reference(features[:3], state[None].chunk(2, -1))[0], reference(features[3:])[0]
    states = lstm_state(features, state, torch.arange(7).unsqueeze(1) == 3)
    torch.testing.assert_close(states[..., :4], torch.cat(episodes))


def test_the_learner_remembers_what_the_worker_and_a_loaded_policy_do():
    """Episodes of five steps end at a time limit, and straddle rollouts of three."""
    env = partial(Noisy, length=5, ending="truncated")
    job = make_job(env, lstm=8, critic="scalar", envs=1, rollout=3, lam=0, gamma=0.5)
    worker, replica = make_worker(job), Replica(job, "cpu")
    policy, lstm_state = gmac_dist.Policy(replica.model, job.task.spaces, job.settings), None
    for _ in range(5):
        rollout = worker.collect(first_weights(job)).payload
        samples, _ = replica.prepare([rollout], stale=False)
        assert replica.backward(samples)["kl"] < 1e-7, "the loss sees the policy that acted"
        for t, observation in enumerate(rollout.frames[:-1, 0]):
            value = policy.value_distribution(observation, lstm_state).mean
            assert value.item() == pytest.approx(rollout.predictions[t].item(), abs=1e-5)
            _, lstm_state = policy.step(observation, lstm_state)
            ended = rollout.truncated[t, 0]
            after = rollout.final_frames[0, 0] if ended else rollout.frames[t + 1, 0]
            target = 1 + 0.5 * policy.value_distribution(after, lstm_state).mean.item()
            assert samples.targets[t, 0].item() == pytest.approx(target, abs=1e-5)
            lstm_state = None if ended else lstm_state
    with pytest.raises(gmac_dist.RefusedError, match=r"policy\.step"):
        policy.act([0])


def test_payload_and_worker_count_do_not_change_the_experiment():
    def trained(workers, send):
        job = make_job(
            "CartPole-v1", lstm=8, send=send, envs=5, rollout=8, minibatch=20, epochs=2, steps=200
        )
        (learner := make_learner(job, workers)).advance(0, 60)
        return learner.weights()

    reference = trained(1, "rollouts")
    for name, array in trained(3, "gradients").items():
        np.testing.assert_allclose(array, reference[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("algo", "lstm"), [("ppo", 0), ("ppo", 32), ("a2c", 32), ("a3c", 32)])
def test_only_an_lstm_recalls_the_cue(out, algo, lstm):
    steps = 10_000 if algo == "ppo" else 30_000
    gmac_dist.train("Recall-v0", algo=algo, lstm=lstm, rollout=6, steps=steps, workers=0, out=out)
    score = gmac_dist.evaluate(out, episodes=400)["mean"]
    assert score > 0.95 if lstm else score < 0.6

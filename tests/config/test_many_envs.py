import pytest

from gmac_dist.config import Request


def resolve(cores=0, images=True, **values):
    request = Request.parse({"env": "any"} | values)
    return request.resolve("cpu", images=images, atari=images, cores=cores)


def sizes(settings):
    return settings.envs, settings.rollout, settings.batch, settings.minibatch, settings.lr


@pytest.mark.parametrize(
    ("cores", "values", "expected"),
    [
        (2, {}, (32, 32, 1024, 256, 1e-3)),
        (16, {}, (64, 16, 1024, 256, 1e-3)),
        (128, {}, (512, 8, 4096, 256, 1e-3)),
        (528, {}, (2048, 8, 16384, 512, 1.41e-3)),
        (2, {"envs": 512}, (512, 8, 4096, 256, 1e-3)),
        (528, {"envs": 8}, (8, 32, 256, 256, 1e-3)),
        (128, {"rollout": 16, "minibatch": 64, "lr": 0.1}, (512, 16, 8192, 64, 0.1)),
        (528, {"preset": "paper"}, (64, 128, 8192, 512, 2.5e-4)),
        (528, {"steps": "50k"}, (32, 32, 1024, 256, 1e-3)),
        (64, {"algo": "a2c"}, (256, 8, 2048, 256, 7e-4)),
        (64, {"algo": "a2c", "rollout": 128}, (256, 128, 32768, None, 7e-4)),
        (64, {"algo": "a3c"}, (256, 8, 256, None, 7.07e-4)),
        (64, {"algo": "a3c", "rollout": 16}, (256, 16, 512, None, 1e-3)),
    ],
)
def test_the_rule(cores, values, expected):
    assert sizes(resolve(cores, **values)) == expected


def test_the_clip_widens_with_the_minibatch():
    assert [resolve(envs=envs).clip for envs in (32, 512, 2048)] == [0.2, 0.2, 0.4]
    assert resolve(envs=2048, clip=0.1).clip == 0.1


def test_every_worker_that_is_asked_for_gets_an_environment():
    assert resolve(1, workers=100, steps=1).envs == 100


@pytest.mark.parametrize(
    "algo", ["ppo", "a2c", "a3c", "impala", "trpo", "reinforce", "actor-critic"]
)
@pytest.mark.parametrize("images", [False, True])
def test_stored_settings_repeat_the_run_on_other_machines(algo, images):
    first = resolve(300, images, algo=algo)
    assert first.envs > 256
    assert resolve(2, images, **first.model_dump()) == first


def test_many_environments_are_evaluated_unless_the_user_says_when():
    assert not resolve(envs=64).evaluates
    assert resolve(envs=512).eval_intervals == (None, 0.2)
    assert resolve(envs=512, eval_every="1M").eval_intervals == (10**6, None)
    assert not resolve(envs=512, eval_every="none").evaluates

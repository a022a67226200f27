import pytest

from gmac_dist import RefusedError
from gmac_dist.config import Request
from gmac_dist.config.file import format_settings
from tests.support import make_job


def resolve(device="cpu", images=True, **values):
    return Request.parse({"env": "Pong"} | values).resolve(device, images=images, atari=images)


def from_file(tmp_path, content, **flags):
    file = tmp_path / "settings.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Request.parse({"env": "Pong"} | flags, file)


@pytest.mark.parametrize("text", ["10M", "10m", "1e7", "10_000_000", "10,000,000", "0.01B", 1e7])
def test_counts_as_people_type_them(text):
    assert resolve(steps=text).steps == 10_000_000


@pytest.mark.parametrize(
    "content",
    [
        "lr: 1e-4\nsteps: 1e7\ntarget_score: 18\nseed: 10\n",
        "\ufeff# mine\r\n---\r\nlr: '0.0001'\r\nsteps: 10M # x\r\ntarget-score: +18\r\nseed: 010",
        "lr: 1.0E-4\nsteps: 1.0e+7\ntarget_score: 18.0\nseed: 10\n".encode("utf-16"),
        '{"lr": 1e-4, "steps": 10000000, "target_score": 18, "seed": 10}',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    given = from_file(tmp_path, content).given
    assert given == {"env": "Pong", "lr": 1e-4, "steps": 10**7, "target_score": 18, "seed": 10}


@pytest.mark.parametrize(
    "content",
    [
        "env_kwargs:\n  g: 1e-3\n  id: '1e3'\n  size: [2, 3]\nwrappers:\n- a:B(x=1, y=2)\n- c:D\n",
        "env_kwargs: {g: 0.001, id: '1e3', size: [2, 3]}\nwrappers: ['a:B(x=1, y=2)', 'c:D']",
        "env_kwargs:\n\tg:\xa01e-3\n\tid: '1e3'\n\tsize: [2, 3]\nwrappers: a:B(x=1, y=2), c:D",
        "env-kwargs: g=1e-3, id='1e3', size=(2, 3)\nwrappers: a:B(x=1, y=2), c:D",
    ],
)
def test_arguments_and_wrappers_as_people_write_them_and_as_a_run_stores_them(tmp_path, content):
    settings = from_file(tmp_path, content).resolve("cpu", images=True, atari=True)
    assert settings.env_kwargs == {"g": 0.001, "id": "1e3", "size": [2, 3]}
    assert settings.wrappers == ["a:B(x=1, y=2)", "c:D"]
    assert from_file(tmp_path, format_settings(settings)).given == settings.model_dump()


def test_flags_win_over_the_file(tmp_path):
    assert from_file(tmp_path, "lr: 1\nseed: 3", lr="2").given == {
        "env": "Pong",
        "lr": 2,
        "seed": 3,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("workers: 2.5", "workers is '2.5', but should be a whole number, such as 2 or 3"),
        ("taget_score: 1", "no setting 'taget_score'. Did you mean target_score?"),
        ("critic: gmacc", "Did you mean gmac?"),
        ("lr: .nan", "lr is"),
        ("lr: 0,001", "lr is"),
        ("gamma: 1.5", "gamma is '1.5', but should be less than or equal to 1"),
        ("envs: 1e9", "envs is"),
        ("lr: 1\nlr: 2", "lr is set twice"),
        ("lr: 1\nppo:\n  clip: 2", "line 3"),
        ("lr: " + "[" * 50_000, "line 1"),
        ("env_kwargs: " + "{a: " * 10_000, "nested more than 8 deep"),
        ("env_kwargs: &loop {a: *loop}", "must be written out"),
        ("env_kwargs: {a: !!python/name:os.system }", "could not determine a constructor"),
        ("env_kwargs: a=" + "(" * 3000, "plain arguments"),
        ("just words", "line 1"),
        ("#" * 100_000, "at most 64 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_files_name_their_fault(tmp_path, content, message):
    with pytest.raises(RefusedError) as refusal:
        from_file(tmp_path, content)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"send": "gradients", "schedule": "async"}, "need --schedule sync"),
        ({"send": "gradients", "schedule": "pipelined"}, "need --schedule sync"),
        ({"algo": "a3c", "normalize_advantages": True}, "need --schedule sync"),
        ({"algo": "a2c", "epochs": 2}, "no correction"),
        ({"workers": 9, "envs": 8}, "9 workers cannot share 8"),
        ({"workers": 0, "address": "auto"}, "without Ray"),
        ({"schedule": "pipelined", "max_staleness": 0}, "one update old"),
    ],
)
def test_senseless_combinations_are_refused(values, message):
    with pytest.raises(RefusedError, match=message):
        resolve(**values)


def test_the_paper_preset():
    settings = resolve(preset="paper").model_dump()
    published = {
        "envs": 64,
        "rollout": 128,
        "minibatch": 512,
        "epochs": 4,
        "lr": 2.5e-4,
        "clip": 0.1,
        "entropy_weight": 0.01,
        "gamma": 0.99,
        "lam": 0.95,
        "value_weight": 0.5,
        "particles": 128,
        "components": 5,
        "min_variance": 0.0025,
        "network": "gmac",
        "lr_schedule": "constant",
        "max_grad_norm": 0.5,
        "optimizer_eps": 1e-5,
        "steps": 50_000_000,
        "clip_rewards": True,
        "normalize_observations": False,
    }
    assert {name: settings[name] for name in published} == published


def test_defaults_follow_the_device_and_never_the_workers():
    assert (resolve("cpu").preset, resolve("cuda").preset) == ("cpu", "gpu")
    for algo in ("ppo", "a2c", "a3c"):
        assert resolve(algo=algo, workers=1) == resolve(algo=algo, workers=8)


def test_the_gpu_preset_is_pipelined_unless_the_method_needs_on_policy_rollouts():
    assert resolve("cuda").schedule == "pipelined"
    for values in (
        {"send": "gradients"},
        {"max_staleness": 0},
        {"critic": "none"},
        {"algo": "trpo"},
    ):
        assert resolve("cuda", **values).schedule == "sync"


def test_the_batch_is_made_of_chunks():
    assert resolve(envs=8, batch=800).rollout == 100
    assert resolve(envs=5, rollout=7, batch=50).batch == 35
    assert resolve(envs=5, rollout=7, schedule="async").batch == 35
    assert resolve(algo="a3c").batch is None


@pytest.mark.parametrize("algo", ["ppo", "a2c", "a3c"])
def test_stored_settings_repeat_the_run_on_any_device(tmp_path, algo):
    settings = resolve("cuda", algo=algo, lr=1e-5)
    again = from_file(tmp_path, format_settings(settings))
    assert again.resolve("cpu", images=True, atari=True) == settings


def test_only_ppo_on_vectors_gets_the_defaults_for_continuous_control():
    def tuned(env="Pendulum-v1", **given):
        settings = make_job(env, **given).settings
        return settings.action_std, settings.torsos

    assert tuned() == (0.37, "separate")
    assert tuned(lstm=8) == tuned(network="tests.own_code:Narrow") == (0.37, "shared")
    assert tuned("CartPole-v1") == tuned(algo="a2c") == tuned(preset="paper") == (None, "shared")
    assert tuned(algo="trpo", network="tests.own_code:Narrow") == (None, "separate")

import sys

import pytest
from gymnasium.spaces import Dict, Discrete, Text

from gmac_dist import RefusedError
from gmac_dist.config.consent import Consent
from gmac_dist.config.names import name_of
from gmac_dist.envs.lookup import find_task
from tests import toys
from tests.support import make_task


@pytest.mark.parametrize(
    ("name", "game", "sticky"),
    [
        ("pong", "pong", 0),
        ("BeamRider", "beam_rider", 0),
        ("beam_rider", "beam_rider", 0),
        ("ALE/Pong-v5", "pong", 0.25),
        ("ale_py:ALE/Pong-v5", "pong", 0.25),
        ("PongNoFrameskip-v4", "pong", 0),
        ("MsPacmanNoFrameskip-v0", "ms_pacman", 0.25),
    ],
)
def test_atari_names_keep_their_protocol(name, game, sticky):
    task = make_task(name)
    assert (task.game, task.sticky_actions) == (game, sticky)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Pnog", "Did you mean Pong?"),
        ("CartPole-v9", "Did you mean CartPole-v"),
        ("Pong-v4", "random number of frames"),
        ("no_such_module:Thing-v0", "Cannot import no_such_module"),
        ("pip.__main__:Thing-v0", "not the name of a module"),
        (lambda: 3, "gave a int"),
        (toys.Toy(), "function that builds"),
        (lambda: toys.Strict(Dict(a=Text(2)), Discrete(2)), "a is a Text space"),
    ],
)
def test_unusable_environments_are_refused(env, message):
    with pytest.raises(RefusedError) as refusal:
        make_task(env)
    assert message in str(refusal.value)


def test_a_stored_factory_needs_consent():
    assert name_of(toys.make_toy) == "tests.toys:make_toy"
    with pytest.raises(RefusedError, match="consent"):
        find_task("tests.toys:make_toy", Consent())
    with pytest.raises(RefusedError, match="pass it again"):
        find_task(name_of(lambda: toys.Toy()), Consent(trust=True))


@pytest.mark.parametrize(("folder", "name"), [(".", "run.planted"), ("run", "planted")])
def test_nothing_is_imported_from_a_run_folder(stored_run, monkeypatch, folder, name):
    (stored_run / "planted.py").write_text("raise SystemExit('their code ran')")
    if folder == ".":  # A run may be passed on with its best checkpoint alone.
        for file in stored_run.glob("checkpoints/step-*"):
            file.unlink()
    monkeypatch.chdir(stored_run.parent / folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with pytest.raises(RefusedError, match="inside the run folder"):
        find_task(f"{name}:CartPole-v1", Consent(trust=True))


def test_a_class_named_like_one_of_gymnasiums_ids_is_the_users_own(monkeypatch):
    monkeypatch.setattr(toys, "Pendulum", toys.Toy, raising=False)
    assert make_task("tests.toys:Pendulum").spaces.action == Discrete(2)
    assert make_task("tests.toys:Pendulum-v1").spaces.action != Discrete(2)

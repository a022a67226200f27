"""Opening someone else's run imports nothing that it names."""

import sys

import pytest

import gmac_dist
from gmac_dist.cli import main

COMMANDS = [
    "eval run --episodes 1",
    "resume run --steps 5k --workers 0",
    "inspect run --steps 2 --states 0",
    "report run --episodes 1",
    "train --config run/config.yaml --workers 0",
]


@pytest.fixture
def planted(stored_run, monkeypatch):
    """A module beside the run, which leaves a file when it is imported."""
    monkeypatch.chdir(stored_run.parent)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    code = "open('ran', 'w'); import gymnasium; make = lambda: gymnasium.make('CartPole-v1')"
    (stored_run.parent / "helper.py").write_text(code)

    def store(old, new):
        file = stored_run / "config.yaml"
        file.write_text(file.read_text().replace(old, new))
        return stored_run.parent / "ran"

    yield store
    sys.modules.pop("helper", None)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("env", ["helper:make", "helper:CartPole-v1"])
def test_a_stored_name_is_imported_only_with_consent(planted, capsys, env, command):
    ran = planted("env: CartPole-v1", f"env: {env}")
    main(command.split())
    assert "--trust" in "".join(capsys.readouterr())
    assert not ran.exists()
    assert main([*command.split(), "--trust"]) == 0
    assert ran.exists()


@pytest.mark.parametrize(
    "value", ["helper", "helper:make", "[{a: helper.make}]", "os.system", "helper.py"]
)
def test_nor_may_stored_arguments_name_code(planted, value):
    planted("env_kwargs: {}", f"env_kwargs: {{render_mode: {value}}}")
    with pytest.raises(gmac_dist.RefusedError, match=r"env_kwargs.*consent"):
        gmac_dist.evaluate("run")


def test_plain_words_need_no_consent(planted):
    planted("env_kwargs: {}", "env_kwargs: {render_mode: rgb_array}")
    assert len(gmac_dist.evaluate("run", episodes=1)["scores"]) == 1

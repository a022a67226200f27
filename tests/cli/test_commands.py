import json
import os
import shlex
import subprocess
import sys

import pytest

from gmac_dist.cli import main
from tests.support import assert_consistent, gmac

MODULE = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Mine(CartPoleEnv):
    def reset(self, **options):
        print("noise from the environment")
        return super().reset(**options)

gymnasium.register("Mine-v0", "my_envs:Mine", max_episode_steps=50)
"""


def test_train_resume_and_eval_a_module_in_the_current_folder(tmp_path):
    (tmp_path / "my_envs.py").write_text(MODULE)
    trained = gmac("train", "my_envs:Mine-v0", "--steps", "4k", cwd=tmp_path)
    assert (trained.returncode, trained.stderr) == (0, "")
    assert "preset cpu" in trained.stdout or "preset gpu" in trained.stdout
    assert "\x1b" not in trained.stdout

    (run,) = (tmp_path / "runs").iterdir()
    hint = shlex.split(trained.stdout.splitlines()[-1].removeprefix("Resume: gmac"))
    assert gmac(*hint, "--workers", 0, cwd=tmp_path).returncode == 0
    assert json.loads((run / "summary.json").read_text())["steps"] == 8192
    assert_consistent(run)

    result = json.loads(
        gmac("eval", run, "--episodes", 5, "--trust", "--json", cwd=tmp_path).stdout
    )
    assert len(result["scores"]) == 5
    assert result["mean"] == pytest.approx(sum(result["scores"]) / 5)


def test_an_id_registered_only_in_the_launching_script(tmp_path):
    script = MODULE.replace('"my_envs:Mine"', "Mine") + (
        "import gmac_dist\nassert gmac_dist.train('Mine-v0', steps=1, workers=1).summary['score']"
    )
    (tmp_path / "launch.py").write_text(script)
    subprocess.run([sys.executable, "launch.py"], cwd=tmp_path, check=True)


def test_resuming_from_inside_a_run_folder_imports_nothing_from_it(stored_run):
    for name in ("torch", "pydantic", "lz4", "cloudpickle"):
        (stored_run / f"{name}.py").write_text(f"open({str(stored_run / 'ran')!r}, 'w')")
    command = [sys.executable, "-m", "gmac_dist", "resume", ".", "--steps", "5k", "--workers", "1"]
    subprocess.run(command, cwd=stored_run, check=True)
    assert not (stored_run / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "Name an environment"),
        ("train Pnog", "Did you mean Pong?"),
        ("train Pong --worker 2", "Did you mean --workers?"),
        ("train Pong --lr -1e-3", "lr is '-1e-3'"),
        ("train Pong --config nowhere.yaml", "Cannot read nowhere.yaml"),
        ("train Pong --address 127.0.0.1:9", "Cannot join a Ray cluster"),
        ("resume nowhere", "no run folder nowhere"),
        ("resume . --lr 1", "does not take --lr"),
        ("eval . --episodes 0", "episodes is '0'"),
    ],
)
def test_refusals_are_one_line_and_leave_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_help_needs_neither_torch_nor_ray():
    result = gmac("train", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--target-score" in result.stdout
    assert "pydantic" in imported
    assert not imported & {"torch", "ray"}


def test_bash_completes_commands_flags_and_choices(capsys):
    assert main(["completion", "bash"]) == 0
    script = (
        capsys.readouterr().out
        + """
        offer() {
            COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _shtab_gmac 2>/dev/null; echo "${COMPREPLY[*]}"
        }
        offer gmac ins; offer gmac train --target-s; offer gmac train --critic iq
    """
    )
    printed = subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout
    assert printed.splitlines() == ["inspect", "--target-score", "iqac iqac-e"]

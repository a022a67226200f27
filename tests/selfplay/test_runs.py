import io
import json
import shutil

import numpy as np
import pyspiel
import pytest
import torch

import gmac_dist
from gmac_dist.cli import main
from gmac_dist.selfplay.games import find_game
from gmac_dist.selfplay.job import GameJob
from gmac_dist.selfplay.players import Match, openspiel_player, play_out
from gmac_dist.selfplay.positions import Positions, ReplayBuffer
from gmac_dist.selfplay.records import read_records
from gmac_dist.selfplay.settings import GameRequest
from tests.support import assert_consistent, make_learner, saved

pytestmark = pytest.mark.xdist_group("selfplay")  # They share a trained run.
TINY = {"channels": 4, "blocks": 1, "envs": 8, "simulations": 4, "minibatch": 16}


def game_job(game, **settings):
    return GameJob.of(GameRequest.parse({"game": game, "precision": "float32"} | TINY | settings))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("zero") / "run"
    # With half the steps, the value of a rare opening can still be wrong.
    sizes = {"steps": 100_000, "channels": 16, "blocks": 2}
    return gmac_dist.self_play("Tic-Tac-Toe", workers=2, learner_cpus=1, out=out, **sizes).path


@pytest.fixture
def records(tmp_path):
    """Played by OpenSpiel's tree search, not by people."""
    game, file = find_game("tic_tac_toe"), tmp_path / "games.txt"
    players = [openspiel_player(game, 20)] * 2
    play_out(games := [Match(game.start(), np.random.default_rng(n), players) for n in range(50)])
    file.write_text("\n".join(str(match.state.history()) for match in games))
    return file


@pytest.mark.timeout(600)  # It includes the training.
def test_tic_tac_toe_is_learnt_on_ray_workers(trained, capsys):
    assert_consistent(trained)
    assert main(["eval", str(trained), "--episodes", "200", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)["opponents"]
    assert results["perfect"]["draws"] == 200
    assert results["random"]["losses"] == 0 < results["search"]["wins"]
    # With one simulation the network plays alone. A random player loses nine games in ten.
    alone = gmac_dist.evaluate(trained, episodes=200, simulations=1)["opponents"]
    assert alone["perfect"]["losses"] < 40


def test_a_person_plays_in_the_terminal(trained, capsys, monkeypatch):
    typed = [
        "nonsense",
        "(0, 1)",
        "0,1",
        *(f"{row} {column}" for row in range(3) for column in range(3)),
    ]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    assert main(["play", str(trained)]) == 0
    shown = capsys.readouterr().out
    assert "'nonsense' is not one of your moves" in shown and "'0,1' is not one" in shown
    assert ".x." in shown and shown.endswith("The agent wins.\n")
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert main(["play", str(trained), "--second"]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith("The agent plays") and shown.endswith("You left the game.\n")


def test_commands_for_the_other_kind_of_run_say_so(trained, stored_run, capsys):
    for command in ("inspect", "export", "report"):
        assert main([command, str(trained)]) == 2
        assert "self-play run" in capsys.readouterr().err
    assert main(["play", str(stored_run)]) == 2
    assert main(["selfplay", "go", "--resume", "--out", str(stored_run)]) == 2
    with pytest.raises(gmac_dist.RefusedError, match="plays tic_tac_toe"):
        gmac_dist.load_agent(trained).move(pyspiel.load_game("go").new_initial_state())


def test_go_runs_and_resumes_with_its_window(out):
    gmac_dist.self_play("go(board_size=5)", workers=0, steps=480, out=out, **TINY)
    window = saved(out).section("window")["planes"]
    assert len(window) > 50
    summary = gmac_dist.resume(out, workers=0, steps=960).summary
    assert (summary["steps"], summary["resumes"]) == (960, 1)
    longer = saved(out).section("window")["planes"]
    assert len(longer) > len(window)
    np.testing.assert_array_equal(longer[: len(window)], window)
    assert_consistent(out)


def test_alphago_goes_through_its_stages_and_moves_with_its_records(records, tmp_path, out):
    stages = {"recipe": "alphago", "imitation_steps": 200, "reinforce_steps": 400, "steps": 900}
    first = tmp_path / "first"
    options = {"workers": 0, "records": records, "out": first, "callback": lambda row: True}
    gmac_dist.self_play("tic_tac_toe", seconds=0.01, **stages, **TINY, **options)
    shutil.move(first, out)
    records.unlink()
    assert gmac_dist.resume(out, workers=0).summary["stopped_by"] == "steps"
    assert str(tmp_path) not in (out / "config.yaml").read_text()
    again = gmac_dist.self_play(config=out / "config.yaml", workers=0, out=tmp_path / "again")
    assert again.summary["stopped_by"] == "steps"


def test_each_alphago_stage_trains_its_own_networks(records):
    stages = {"recipe": "alphago", "imitation_steps": 200, "reinforce_steps": 400, "steps": 900}
    learner, changed = make_learner(game_job("tic_tac_toe", records=records, **stages)), {}
    while True:
        before, progress = learner.weights(), learner.advance(0, 1e-4)
        moved = {
            n.split(".")[0] for n, now in learner.weights().items() if (now != before[n]).any()
        }
        stage = progress.diagnostics.get("stage", 1)
        changed.setdefault(stage, set()).update(name for name in moved if "elder" not in name)
        assert progress.tally.fair_score is None, "the search has yet to be tested"
        if progress.stopped_by:
            break
    assert changed == {1: {"prior", "rollout", "improved"}, 2: {"improved"}, 3: {"value"}}


def test_the_worker_count_does_not_change_the_games():
    learners = [
        make_learner(game_job("tic_tac_toe", steps=160, optimizer="adam"), n) for n in (1, 3)
    ]
    one, three = (learner.advance(0, 99).tally for learner in learners)
    assert one.recent_scores == three.recent_scores != []
    windows = (learner.snapshot().section("window") for learner in learners)
    torch.testing.assert_close(*windows)


def test_results_are_for_the_player_to_move_and_the_window_keeps_the_latest():
    game = find_game("tic_tac_toe")
    positions = Positions.of(game, game.replay([0, 3, 1, 4, 2]), np.eye(9)[:5], [1.0] * 5)
    assert positions.results.tolist() == [1, -1, 1, -1, 1]
    window = ReplayBuffer(game, capacity=4)
    window.add(positions)
    window.add(positions.select(slice(1)))
    assert window.export()["policies"].argmax(1).tolist() == [2, 3, 4, 0]


def test_records_as_people_save_them(tmp_path):
    file = tmp_path / "games.txt"
    file.write_bytes(b'\xef\xbb\xbf# caf\xe9\r\n4 0\t8\r\n\r\n[4, 1]  # resigned\r\n"2";"6",,\r\n')
    assert read_records(file, find_game("tic_tac_toe")).as_text() == "4 0 8\n4 1\n2 6\n"
    for text in ("[[4,0],[1,2]]", json.dumps([[4, 0], [1, 2]], indent=1), "(4, 0)\n1.0,2e+00,"):
        file.write_text(text)
        assert read_records(file, find_game("tic_tac_toe")).as_text() == "4 0\n1 2\n"


def test_divergence_is_reported():
    with pytest.raises(gmac_dist.TrainingError, match="diverged"):
        make_learner(game_job("tic_tac_toe", lr=1e12, steps=2000)).advance(0, 99)


def test_games_as_people_name_them():
    assert find_game("Go (board_size = 5, komi=7)").name == "go(board_size=5,komi=7.0)"
    assert find_game("gomoku").shape == (15, 15, 4)


@pytest.mark.parametrize(
    ("arguments", "content", "reason"),
    [
        (["conect_four"], None, "Did you mean connect_four"),
        (["backgammon"], None, "without chance"),
        (["go(size=5)"], None, "board_size"),
        (["chess(chess960=true)"], None, "chance"),
        (["go", "--rollout-share", "0"], None, "alphago"),
        (["go", "--recipe", "alphago"], None, "--records"),
        (["go", "--simulations", "100k", "--envs", "16k"], None, "GiB"),
        (["tic_tac_toe"], "4 0", "--recipe alphago"),
        (["tic_tac_toe", "--recipe", "alphago"], "4 0\n4 4", "line 2, move 2"),
        (["tic_tac_toe", "--recipe", "alphago"], "0 3 1 4 2 5", "is over"),
        (["tic_tac_toe", "--recipe", "alphago"], "# nothing", "no game"),
        (["tic_tac_toe", "--recipe", "alphago"], "4,,8", "missing"),
        (["tic_tac_toe", "--recipe", "alphago"], "4,#REF!,8", "#REF!"),
    ],
)
def test_refusals(tmp_path, out, capsys, arguments, content, reason):
    if content:
        (tmp_path / "games").write_text(content)
        arguments = [*arguments, "--records", str(tmp_path / "games")]
    assert main(["selfplay", *arguments, "--out", str(out)]) == 2
    assert reason in capsys.readouterr().err
    assert not out.exists()

"""From a run folder to its inspection: a page, a video and the calibration."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from gmac_dist.agent.network import torch_threads
from gmac_dist.config.consent import Consent
from gmac_dist.driver.saved import StoredRun
from gmac_dist.errors import RefusedError
from gmac_dist.inspection.figures import probe_figure, video_frames
from gmac_dist.inspection.game import Game, play
from gmac_dist.inspection.monte_carlo import Probe, real_returns
from gmac_dist.inspection.plan import Plan
from gmac_dist.rl.calibration import calibration, horizon
from gmac_dist.runs.files import output_folder, write_atomically
from gmac_dist.runs.pages import Table, as_text, render_page
from gmac_dist.runs.plotting import house_style
from gmac_dist.runs.video import FRAMES_PER_SECOND, encode_video, require_encoder

_SIDE_BY_SIDE = 32  # Copies that play on from a state together.


def inspect_run(path: Path, consent: Consent, which: str, plan: Plan, out: Path | None) -> str:
    """Returns what to print."""
    require_encoder()
    run = StoredRun.open(path, consent, which)
    if not run.settings.has_critic:
        raise RefusedError(f"{path} was trained without a critic, so there is nothing to show.")
    task, settings = run.task(), run.settings
    policy, folder = run.policy(plan.seed), output_folder(out or path)
    draws = torch.Generator().manual_seed(plan.seed)
    with torch_threads(1), ExitStack() as stack:
        stage = stack.enter_context(closing(task.stage(settings, pictures=True)))
        game = play(policy, stage, plan.seed, plan.steps, draws)
        steps = plan.probed_steps(len(game))
        copies = range(min(_SIDE_BY_SIDE, plan.returns) if steps else 0)
        stages = [
            stack.enter_context(closing(task.stage(settings, pictures=False))) for _ in copies
        ]
        probes = [
            Probe(step, real_returns(policy, stages, game.moments[step], plan.returns, draws))
            for step in steps
        ]

    table = _calibration_table(game, probes)
    with house_style():
        video = encode_video(video_frames(game, probes))
        page = render_page(
            "gmac_dist.inspection",
            "inspection.html.jinja",
            title=f"{settings.env}: what the critic expects",
            settings=settings,
            trained_steps=run.steps,
            game=game,
            probes=probes,
            probe_figure=probe_figure(game, probes) if probes else None,
            table=table,
            horizon=horizon(settings.gamma),
            video=b64encode(video).decode(),
            frames_per_second=FRAMES_PER_SECOND,
        )
    video_file, page_file = folder / "inspection.mp4", folder / "inspection.html"
    write_atomically(video_file, video)
    write_atomically(page_file, page.encode())
    return (
        f"Score {game.scores[-1]:,.6g} in {len(game):,} steps{'' if game.finished else ', so far'}"
        f"\n\n{as_text(table)}\n\nPage: {page_file}\nVideo: {video_file}"
    )


def _calibration_table(game: Game, probes: Sequence[Probe]) -> Table:
    rows = {
        f"step {step:,}": (torch.full(returns.shape, step), returns) for step, returns in probes
    }
    if len(probes) > 1:
        steps, returns = map(torch.cat, zip(*rows.values(), strict=True))
        rows["these together"] = steps, returns
    rows["every step, in this game"] = torch.arange(len(game)), game.returns
    table = []
    for name, (steps, returns) in rows.items():
        forecasts = game.forecasts.select(steps)
        measured = calibration(forecasts, returns)
        table.append(
            {
                "state": name,
                "returns": f"{len(returns):,}",
                "critic's mean": f"{forecasts.mean.mean():.3g}",
                "real mean": f"{returns.mean():.3g}",
                "in central 50%": f"{measured.coverage_50:.0%}",
                "in central 90%": f"{measured.coverage_90:.0%}",
                "CRPS": f"{measured.crps:.3g}",
            }
        )
    return table

"""From a run folder to its inspection: a page, a video and the calibration."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from gmac_dist.algorithms.stored import StoredPolicy
from gmac_dist.analysis.inspection.episode import InspectedEpisode, Probe, play, real_returns
from gmac_dist.analysis.inspection.figures import probe_figure, video_frames
from gmac_dist.analysis.inspection.plan import Plan
from gmac_dist.config.consent import Consent
from gmac_dist.errors import RefusedError
from gmac_dist.networks.threads import cpu_threads
from gmac_dist.rl.calibration import calibration, horizon
from gmac_dist.run.folder import RunFolder
from gmac_dist.run.pages import Table, as_text, render_page
from gmac_dist.run.plotting import house_style
from gmac_dist.run.video import FRAMES_PER_SECOND, encode_video, require_encoder

_SIDE_BY_SIDE = 32  # Environments that play on from a state together.


def inspect_run(
    path: Path, consent: Consent, which: str, plan: Plan, out: Path | None, device: str = "auto"
) -> str:
    """Returns what to print."""
    require_encoder()
    run = StoredPolicy.open(path, consent, which)
    if not run.settings.has_critic:
        raise RefusedError(
            f"{run.folder.location} was trained without a critic, so there is nothing to show."
        )
    run.move_to(device)
    task, settings = run.task(), run.settings
    policy, folder = run.policy(plan.seed), RunFolder(out) if out else run.folder
    folder.require_writable()
    draws = torch.Generator().manual_seed(plan.seed)
    with cpu_threads(1), ExitStack() as stack:
        env = stack.enter_context(closing(task.single_env(settings, pictures=True)))
        episode = play(policy, env, plan.seed, plan.steps, draws)
        steps = plan.probed_steps(len(episode))
        count = min(_SIDE_BY_SIDE, plan.returns) if steps else 0
        envs = [
            stack.enter_context(closing(task.single_env(settings, pictures=False)))
            for _ in range(count)
        ]
        probes = [
            Probe(step, real_returns(policy, envs, episode.saved_states[step], plan.returns, draws))
            for step in steps
        ]

    table = _calibration_table(episode, probes)
    with house_style():
        video = encode_video(video_frames(episode, probes))
        page = render_page(
            "gmac_dist.analysis.inspection",
            "inspection.html.jinja",
            title=f"{settings.env}: what the critic expects",
            settings=settings,
            trained_steps=run.steps,
            episode=episode,
            probes=probes,
            probe_figure=probe_figure(episode, probes) if probes else None,
            table=table,
            horizon=horizon(settings.gamma),
            video=b64encode(video).decode(),
            frames_per_second=FRAMES_PER_SECOND,
        )
    folder.add_file("inspection.mp4", video)
    folder.add_file("inspection.html", page.encode())
    video_file, page_file = map(folder.location_of, ("inspection.mp4", "inspection.html"))
    return (
        f"Score {episode.scores[-1]:,.6g} in {len(episode):,} steps"
        f"{'' if episode.finished else ', so far'}\n\n"
        f"{as_text(table)}\n\nPage: {page_file}\nVideo: {video_file}"
    )


def _calibration_table(episode: InspectedEpisode, probes: Sequence[Probe]) -> Table:
    rows = {
        f"step {step:,}": (torch.full(returns.shape, step), returns) for step, returns in probes
    }
    if len(probes) > 1:
        steps, returns = map(torch.cat, zip(*rows.values(), strict=True))
        rows["these together"] = steps, returns
    rows["every step, in this episode"] = torch.arange(len(episode)), episode.returns
    table = []
    for name, (steps, returns) in rows.items():
        forecasts = episode.forecasts.select(steps)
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

"""A stored run of `gmac train`: loading, evaluating and exporting its policy, and resuming it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self, Unpack

from gmac_dist.algorithms.evaluation import film_episode, for_acting, score_policy
from gmac_dist.algorithms.train import job_for
from gmac_dist.config import Request, Resources, Settings
from gmac_dist.config.consent import Consent, OwnCode
from gmac_dist.config.names import is_code, split_arguments
from gmac_dist.config.settings import ADDED_LATER, Environment, Values
from gmac_dist.config.validation import validate
from gmac_dist.config.values import whole_number
from gmac_dist.engine.job import Job
from gmac_dist.envs.lookup import atari_protocol, find_task, with_spaces
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.networks.export import export_onnx
from gmac_dist.networks.model import ActorCritic
from gmac_dist.networks.network import choose_device
from gmac_dist.networks.own import OwnParts
from gmac_dist.networks.policy import Policy
from gmac_dist.run.checkpoints import Checkpoint
from gmac_dist.run.files import output_folder, write_atomically
from gmac_dist.run.folder import RunFolder
from gmac_dist.run.location import run_folder
from gmac_dist.run.stored import Stored, Which, restore_model


@dataclass(frozen=True)
class StoredPolicy(Stored):
    description = "a run of gmac train"
    settings_type = Settings
    added_later = ADDED_LATER

    settings: Settings
    model: ActorCritic
    consent: Consent

    @classmethod
    def build(
        cls, folder: RunFolder, settings: Settings, checkpoint: Checkpoint, consent: Consent
    ) -> Self:
        """Builds the model. Acting needs no algorithm, so none of its code is loaded."""
        _require_same_kind(settings, consent)
        model = ActorCritic.seeded(checkpoint.spaces, settings, OwnParts.load(settings, consent))
        restore_model(model, for_acting(checkpoint.snapshot.section("model")), folder)
        return cls(folder, settings, checkpoint, model, consent)

    def changed(self, changes: Values) -> tuple[Job, Resources]:
        """The user's code may have moved to another module, but must otherwise be the same."""
        settings, names = self.settings, self.consent.names()
        for role, given in names.items():
            if not _same_code(given, stored := getattr(settings, role)):
                raise RefusedError(f"The run's {role} is {stored}, and cannot become {given}.")
        if (task := self.task()).spaces != (spaces := self.checkpoint.spaces):
            raise RefusedError(f"{task.name} has {task.spaces}, but the run had {spaces}.")
        if (began_in := self.checkpoint.history.get("environment")) not in (None, task.identity):
            raise RefusedError(f"The run began in {began_in}, and cannot go on in {task.identity}.")
        request = Request.parse(settings.model_dump() | changes | names)
        job = job_for(replace(request, consent=self.consent), task, "cpu")
        if is_code(settings.algo):  # Its heads may have changed.
            model = job.update_rule("cpu").parts["model"]
            restore_model(model, self.checkpoint.snapshot.section("model"), self.folder)
        return job, request.resources

    def evaluate(
        self,
        episodes: int,
        seed: int,
        device: str,
        video: str | PathLike[str] | None = None,
        max_episode_steps: int | str | None = None,
        env_kwargs: Values | str | None = None,
        info_keys: Sequence[str] | str | None = None,
        **others: Any,
    ) -> dict[str, Any]:
        for name in others:
            raise RefusedError(
                f"Only a self-play run takes {name}, and {self.folder.location} is not one."
            )
        if max_episode_steps is not None:
            max_episode_steps = whole_number("max_episode_steps", max_episode_steps, 1)
        self.move_to(device)
        variant = {"env_kwargs": env_kwargs or {}, "info_keys": info_keys or ()}
        given = validate(Environment, variant)
        task, policy = self.task(given.env_kwargs or None), self.policy()
        if video is not None:
            film_episode(self.policy(seed % 2**31), task, Path(video))
        keys = [*self.settings.info_keys, *given.info_keys]
        policy.settings = policy.settings.model_copy(update={"info_keys": keys})
        return score_policy(policy, task, episodes, seed, max_episode_steps)

    def move_to(self, device: str) -> None:
        """`auto` takes a GPU for images. Other networks are too small to gain from one."""
        self.model.to(choose_device(device, worthwhile=self.checkpoint.spaces.images))

    def policy(self, seed: int | None = None) -> Policy:
        settings = self.settings.model_copy(update={} if seed is None else {"seed": seed})
        return Policy(self.model, self.checkpoint.spaces, settings)

    def task(self, env_kwargs: Values | None = None) -> Task:
        """The stored environment, or a variant of it that the caller gave in its place.

        It is read as the run has read it from its start, with or without masks.
        """
        settings, spaces, consent = self.settings, self.checkpoint.spaces, self.consent
        if env_kwargs is not None:
            consent.require_for_env(settings.env, _without(settings.env_kwargs, env_kwargs))
            consent = replace(consent, env_kwargs=settings.env_kwargs | env_kwargs)
        keywords = settings.env_kwargs | (env_kwargs or {})
        task = find_task(settings.env, consent, keywords, settings.wrappers)
        own = replace(spaces, observation=task.spaces.observation)
        if task.spaces.action != spaces.action or not own.same_inputs(spaces):
            raise RefusedError(f"{task.name} has {task.spaces}, but the run had {spaces}.")
        return with_spaces(task, own)


def load(
    path: str | PathLike[str], *, checkpoint: Which = "latest", **code: Unpack[OwnCode]
) -> Policy:
    """Loads the policy of the run folder or URL `path`. It needs no Ray, GPU or environment.

    `checkpoint` is `"latest"`, or `"best"` for the weights with the best training score. If the run
    used your own network or critic, pass it again as `network` or `critic`, or pass `trust=True` to
    import the code that the run names.
    """
    return StoredPolicy.open(path, Consent.from_arguments(**code), checkpoint).policy()


def export(
    path: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    checkpoint: Which = "latest",
    **code: Unpack[OwnCode],
) -> Path | str:
    """Exports a run's policy as an ONNX model, preprocessing included, and returns its path.

    The model goes to `out`, or to `policy.onnx` in the run folder. The other arguments are those of
    `load`.
    """
    policy = load(path, checkpoint=checkpoint, **code)
    if not out:
        (folder := run_folder(path)).require_writable()
        folder.add_file("policy.onnx", export_onnx(policy))
        return folder.location_of("policy.onnx")
    file = Path(out)
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise RefusedError(f"A model is written to an .onnx file, which {file} is not.")
    file = output_folder(file.parent) / file.name
    write_atomically(file, export_onnx(policy))
    return file


def _require_same_kind(settings: Settings, consent: Consent) -> None:
    """The user's code may have moved since the run, but a built-in part cannot be replaced."""
    names = consent.names()
    for role in names.keys() & OwnParts._fields:
        given, stored = names[role], getattr(settings, role)
        if given != stored and not (is_code(given) and is_code(stored)):
            raise RefusedError(f"The run's {role} is {stored}, and cannot become {given}.")


def _without(values: Values, names: Values) -> Values:
    return {name: value for name, value in values.items() if name not in names}


def _same_code(given: str | list[str], stored: str | list[str]) -> bool:
    """Whether the names differ at most in their modules. A `<label>` matches any code."""
    if not isinstance(given, str) or not isinstance(stored, str):
        return len(given) == len(stored) and all(map(_same_code, given, stored))
    if given == stored:
        return True
    if stored.startswith("<"):
        return is_code(given)
    if game := atari_protocol(stored):
        return game == atari_protocol(given)
    return _without_module(given) == _without_module(stored)


def _without_module(text: str) -> tuple[str, dict[str, Any]]:
    name, arguments = split_arguments(text.strip("<>"))
    return name.rpartition(":")[2], arguments

"""The user's own `gymnasium.vector.VectorEnv`, in any of its autoreset modes."""

from dataclasses import replace
from typing import Any, Self, cast

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gmac_dist.config import Settings
from gmac_dist.envs.batches import row_of
from gmac_dist.envs.global_generators import GlobalGenerators
from gmac_dist.envs.gym import EnvFactory, GymTask, faults_of
from gmac_dist.envs.infos import InfoNumbers
from gmac_dist.envs.masks import MASK_KEY, MASK_METHOD, read_mask
from gmac_dist.envs.observations import require_finite
from gmac_dist.envs.returned import checked_reset
from gmac_dist.envs.single_gym import SingleGymEnv
from gmac_dist.envs.task import BatchedEnv, Mark, VectorStep
from gmac_dist.errors import BadValueError, RefusedError, TrainingError, refusing
from gmac_dist.heartbeat import heartbeat

_SEEDS = 2**30  # Libraries add each environment's index to the seed, and need an int32.


class Vector:
    """Builds a vector environment, and hides how the libraries differ."""

    def __init__(self, factory: EnvFactory, num_envs: int) -> None:
        self.env = cast(VectorEnv, factory.make(num_envs=num_envs))
        if not isinstance(self.env, VectorEnv):
            raise RefusedError(
                "A function that takes num_envs must return a gymnasium.vector.VectorEnv, but it "
                f"gave a {type(self.env).__name__}."
            )
        if self.env.num_envs != num_envs:
            self.env.close()
            raise RefusedError(
                f"Given num_envs={num_envs}, the function built {self.env.num_envs} environments."
            )
        core = self.env.unwrapped
        self._holds_envs = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        self._envpool = hasattr(core, "all_env_ids")
        # Vector environments of one class may share their metadata, so the attribute is safer.
        stated = self.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(core, "autoreset_mode", stated))
        # Others ignore a reset_mask, and would restart every episode. Wrappers may keep state.
        known = self._envpool or (self._holds_envs and getattr(core, "shared_memory", True))
        self.resets_some = self.mode is AutoresetMode.DISABLED or (known and self.env is core)
        """Whether some environments can be reset while the others go on."""

    def reset(self, seeds: np.ndarray) -> tuple[Any, Any]:
        if self._envpool:
            self._rebuild_envpool(seeds)
            return checked_reset(self.env.reset())
        seed: Any = seeds.tolist() if self._holds_envs else int(seeds[0]) % _SEEDS
        return checked_reset(self.env.reset(seed=seed))

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
        """The arrays are new, since an environment may reuse its own."""
        result, shape = self.env.step(actions), (self.env.num_envs,)
        heartbeat.beat()
        try:
            observations, rewards, terminated, truncated, infos = result
            flags = np.array([terminated, truncated], bool).reshape(2, *shape)
            rewards = np.array(rewards, np.float64).reshape(shape)
        except (TypeError, ValueError):
            raise BadValueError(
                "step must return (observations, rewards, terminated, truncated, infos), with one "
                "reward and one of each flag for every environment."
            ) from None
        return observations, rewards, flags[0], flags[1], infos

    def last_of_episode(self, row: int, observations: Any, infos: Any) -> tuple[Any, Any]:
        """The observation and info with which an episode has just ended. The first may be None."""
        if self.mode is not AutoresetMode.SAME_STEP:
            return row_of(observations, row), row_of(infos, row)
        info = row_of(infos, row)
        return info.get("final_obs"), info.get("final_info", info)

    @property
    def has_mask_method(self) -> bool:
        if self._mask_owner:
            return True
        return self._holds_envs and self._core.call("has_wrapper_attr", MASK_METHOD)[0]

    def masks_by_method(self) -> Any:
        if owner := self._mask_owner:
            masks = getattr(owner, MASK_METHOD)()
            return list(masks) if isinstance(masks, tuple) else masks
        return list(self._core.call(MASK_METHOD))

    @property
    def _core(self) -> Any:
        return self.env.unwrapped

    @property
    def _mask_owner(self) -> VectorEnv | None:
        return next((env for env in (self.env, self._core) if hasattr(env, MASK_METHOD)), None)

    def _rebuild_envpool(self, seeds: np.ndarray) -> None:
        """EnvPool takes seeds only when it is built. Every worker's would play alike otherwise."""
        old = self._core
        seeded = type(old)(type(old.spec)(old.spec.config._replace(env_seed=seeds.tolist())))
        owner: Any = self
        while owner.env is not old:
            owner = owner.env
        owner.env = seeded
        old.close()


class OneOfVector(gymnasium.Env):
    """A vector environment of size one as a plain environment, for first checks and for videos."""

    def __init__(self, factory: EnvFactory) -> None:
        self.vector = vector = Vector(factory, 1)
        self.observation_space = vector.env.single_observation_space
        self.action_space = vector.env.single_action_space
        self.render_mode = vector.env.render_mode
        if vector.has_mask_method:
            self.action_masks = lambda: row_of(vector.masks_by_method(), 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        return row_of(self.vector.reset(np.array([seed or 0])), 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        empty = gymnasium.vector.utils.create_empty_array(self.action_space, 1)
        actions = gymnasium.vector.utils.concatenate(self.action_space, [action], empty)
        result = self.vector.step(actions)
        observation, reward, terminated, truncated, info = row_of(result, 0)
        if terminated or truncated:
            last, info = self.vector.last_of_episode(0, result[0], result[-1])
            observation = observation if last is None else last
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return row_of(np.asarray(self.vector.env.render()), 0)

    def close(self) -> None:
        self.vector.env.close()


class VectorTask(GymTask):
    """Its `env_factory` builds a `OneOfVector`, from the user's factory."""

    @classmethod
    def of(cls, name: str, env_factory: EnvFactory) -> Self:
        with refusing(f"Cannot build {name}"), GlobalGenerators(0).active():
            env = OneOfVector(env_factory)
        task = cls.describing(name, EnvFactory(OneOfVector, {"factory": env_factory}, ()), env)
        core, mode = env.vector.env.unwrapped, env.vector.mode
        return replace(
            task,
            identity=getattr(core.spec, "id", None) or type(core).__name__,
            time_limit=getattr(core.spec, "max_episode_steps", None) or 0,
            skips_steps=mode is AutoresetMode.NEXT_STEP and not env.vector.resets_some,
        )

    def build(self, num_envs: int, threads: int, settings: Settings) -> BatchedEnv:
        return VectorEnvs(self, Vector(self.env_factory.keywords["factory"], num_envs), settings)

    def single_env(self, settings: Settings, *, pictures: bool) -> SingleGymEnv:
        return _SingleVectorEnv(self.name, self.env_factory.make, False, self.spaces.masks)


class _SingleVectorEnv(SingleGymEnv):
    def return_to(self, mark: Mark, seed: int) -> Any:
        raise RefusedError(
            "A vector environment cannot be reseeded within an episode, so its real returns "
            "cannot be sampled. Pass --states 0, or name a plain environment with --env."
        )


class VectorEnvs:
    """Resets an environment as soon as its episode ends, or else reports the step that it skips."""

    def __init__(self, task: VectorTask, vector: Vector, settings: Settings) -> None:
        self._name, self._vector, self._skips = task.name, vector, task.skips_steps
        self._layout, self._actions = task.spaces.layout, task.spaces.actions
        self._mask_source = task.spaces.masks
        self._numbers = InfoNumbers(task.name, settings.info_keys)
        num_envs, layout = vector.env.num_envs, self._layout
        self._frames, self._final_frames = np.zeros((2, num_envs, *layout.shape), layout.dtype)
        self.masks, self._final_masks = np.ones((2, num_envs, task.spaces.mask_size), bool)

    def reset(self, seeds: np.ndarray, *, once: bool = False) -> np.ndarray:
        self._ended, self._all = np.zeros(len(seeds), bool), np.ones(len(seeds), bool)
        with faults_of(self._name, TrainingError):
            self._observe(*self._vector.reset(seeds), self._all)
        return self._frames

    def send(self, actions: np.ndarray) -> None:
        self._decoded = self._actions.decode(actions)

    def receive(self) -> VectorStep:
        with faults_of(self._name, TrainingError):
            return self._step()

    def close(self) -> None:
        self._vector.env.close()

    def _step(self) -> VectorStep:
        vector, skipped = self._vector, self._ended
        observations, rewards, terminated, truncated, infos = vector.step(self._decoded)
        if skipped.any():
            rewards[skipped], terminated[skipped], truncated[skipped] = 0, False, False
        require_finite("reward", rewards)
        ended, numbers = terminated | truncated, {}
        for row in ended.nonzero()[0].tolist():
            last, info = vector.last_of_episode(row, observations, infos)
            numbers[row] = self._numbers(info)
            if truncated[row]:
                self._keep_final(row, last, info)
        self._ended = ended & self._skips
        if numbers and vector.mode is not AutoresetMode.SAME_STEP:
            self._observe(observations, infos, ~ended)
            self._restart(ended)
        else:
            self._observe(observations, infos, self._all)
        return VectorStep(
            self._frames,
            rewards,
            terminated | skipped,
            truncated,
            ended,
            self._final_frames,
            self._final_masks,
            numbers,
            skipped if self._skips else None,
        )

    def _restart(self, ended: np.ndarray) -> None:
        if self._vector.resets_some:
            observations, infos = checked_reset(
                self._vector.env.reset(options={"reset_mask": ended.copy()})
            )
            self._observe(observations, infos, ended)
        elif ended.all():  # So that every row of a rollout has a step that counts.
            observations, *_, infos = self._vector.step(self._decoded)
            self._observe(observations, infos, ended)
            self._ended = ~ended

    def _observe(self, observations: Any, infos: Any, wanted: np.ndarray) -> None:
        """Takes the `wanted` rows. EnvPool's reset gives only those, and others give all."""
        frames, rows = self._layout.encode_batch(observations), wanted.nonzero()[0]
        if len(frames) not in (len(wanted), len(rows)):
            raise BadValueError(f"Expected {len(wanted)} observations, but got {len(frames)}.")
        places = rows if len(frames) == len(wanted) else np.arange(len(rows))
        self._frames[rows] = frames[places]
        self._layout.require_finite(self._frames)
        if not (self._mask_source and len(rows)):
            return
        if (source := self._mask_source) == "method":
            batch = self._vector.masks_by_method()
            masks = [row_of(batch, row) for row in rows.tolist()]
        else:
            holder = observations if source == "observation" else infos
            batch = {key: holder[key] for key in (MASK_KEY, f"_{MASK_KEY}") if key in holder}
            owns = (row_of(batch, place) for place in places.tolist())
            masks = [read_mask(source, None, own, own) for own in owns]
        flat = np.array(list(map(self._actions.encode_mask, masks)))
        self.masks[rows] = self._actions.checked_masks(flat)

    def _keep_final(self, row: int, observation: Any, info: Any) -> None:
        if observation is None:
            raise BadValueError(
                'With same-step autoreset, a truncated episode must give info["final_obs"].'
            )
        self._final_frames[row] = self._layout.encode(observation)
        self._layout.require_finite(self._final_frames)
        if self._mask_source:
            mask = (observation if self._mask_source == "observation" else info).get(MASK_KEY)
            self._final_masks[row] = True if mask is None else self._actions.encode_mask(mask)

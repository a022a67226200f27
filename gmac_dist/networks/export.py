"""A policy as one ONNX model, from the environment's observations to its actions."""

import logging
import warnings

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.envs.actions import ActionLeaf
from gmac_dist.envs.masks import MASK_KEY
from gmac_dist.envs.observations import Leaf
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import import_extra, refusing
from gmac_dist.networks.policy import Policy

_CRITIC_OUTPUTS = ("value", "weights", "means", "variances")


class _Exported(nn.Module):
    def __init__(self, policy: Policy, masks_at: list[int]) -> None:
        """`masks_at` are the places of the inputs that make up the action mask."""
        super().__init__()
        self._masks_at = masks_at
        self.model, self._spaces = policy.model, policy.spaces
        self._has_critic = policy.settings.has_critic

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        model, layout = self.model, self._spaces.layout
        numbers = torch.cat(list(map(_encode, layout.leaves, inputs)), 1)
        scaled = model.normalizer(numbers.unflatten(1, layout.input_shape), torch.float32)
        features, lstm_state = model.step_lstm(model.torso(scaled), inputs[-1])
        flags = [inputs[place].reshape(numbers.shape[0], -1) != 0 for place in self._masks_at]
        masks, leaves = torch.cat(flags, 1) if flags else None, self._spaces.actions.leaves
        samples = model.actor.most_likely(features, masks).reshape(numbers.shape[0], -1)
        parts = samples.split([leaf.size for leaf in leaves], 1)
        outputs = [*map(_decode, leaves, parts), model.actor.logits(features, masks)]
        if self._has_critic:
            returns = model.forecast(features, masks)
            outputs += [returns.mean, *returns]
        return (*outputs, lstm_state) if model.lstm else tuple(outputs)


def export_onnx(policy: Policy) -> bytes:
    import_extra("onnxscript", extra="onnx")
    leaves, model = policy.spaces.layout.leaves, policy.model
    model.normalizer.centre_on_zero_output()
    inputs = {leaf.name: torch.from_numpy(np.array([leaf.space.sample()] * 2)) for leaf in leaves}
    outputs = [_path_name("action", leaf) for leaf in policy.spaces.actions.leaves]
    outputs += ["logits", *_CRITIC_OUTPUTS * policy.settings.has_critic]
    mask_names = _mask_inputs(policy.spaces)
    for name in mask_names:
        inputs.setdefault(name, torch.ones(2, policy.spaces.mask_size, dtype=torch.bool))
    if model.lstm:
        inputs["memory:in"] = torch.zeros(2, model.lstm_state_size)
        outputs.append("memory:out")
    batch, exporter_log = torch.export.Dim("batch"), logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)  # It lists operators of libraries that are not installed.
    try:
        with refusing("Cannot export the model"), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Exported(policy, list(map(list(inputs).index, mask_names))).eval(),
                (list(inputs.values()),),
                input_names=[f"observation/{n}" if n in outputs else n for n in inputs],
                output_names=outputs,
                dynamic_shapes=([{0: batch}] * len(inputs),),
                verbose=False,
            )
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    return program.model_proto.SerializeToString()


def _mask_inputs(spaces: Spaces) -> list[str]:
    """A mask in the observation is among the inputs already, perhaps in several parts."""
    own = [leaf.name for leaf in spaces.layout.leaves if leaf.path[:1] == (MASK_KEY,)]
    if spaces.masks != "observation" or not own:
        return [MASK_KEY] * bool(spaces.masks)
    wanted = [_path_name(MASK_KEY, leaf) for leaf in spaces.actions.leaves if leaf.choices]
    return wanted if set(wanted) <= set(own) else own


def _path_name(root: str, leaf: ActionLeaf) -> str:
    return "/".join([root, *map(str, leaf.path)])


def _encode(leaf: Leaf, values: Tensor) -> Tensor:  # [N, ...] -> [N, leaf.size]
    """The same as `Leaf.encode`, in Torch."""
    space = leaf.space
    if leaf.is_image or leaf.is_grid:
        values = values.permute(0, *(1 + axis for axis in leaf.axes))
    if leaf.pixel_range:
        low, high = leaf.pixel_range
        values = values if leaf.is_integer else (values.float() - low) * (255 / (high - low))
    values = values.reshape(values.shape[0], -1)
    if isinstance(space, Discrete | MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, Discrete) else space.nvec).tolist()
        indices = values.long() - torch.tensor(np.ravel(space.start))
        values = torch.cat(list(map(functional.one_hot, indices.unbind(1), counts)), 1)
    return values.float()


def _decode(leaf: ActionLeaf, actions: Tensor) -> Tensor:
    """The same as `ActionLeaf.decode`, in Torch."""
    space = leaf.space
    actions = actions.reshape(actions.shape[0], *space.shape or ())
    if isinstance(space, Box):
        centre, radius = map(torch.tensor, leaf.frame)
        actions = centre.float() + radius.float() * actions
        if not np.issubdtype(space.low.dtype, np.floating):
            actions = actions.round()
        actions = actions.clamp(torch.tensor(space.low).float(), torch.tensor(space.high).float())
    elif isinstance(space, Discrete | MultiDiscrete):
        actions = actions + torch.tensor(space.start)
    return actions.to(torch.from_numpy(np.zeros(1, space.dtype)).dtype)

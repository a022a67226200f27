"""A policy as one ONNX model, from the environment's observations to its actions."""

import logging
import warnings

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.envs.observations import Leaf
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import import_extra, refusing
from gmac_dist.networks.policy import Policy

_POLICY_OUTPUTS = ("action", "logits")
_CRITIC_OUTPUTS = ("value", "weights", "means", "variances")


class _Exported(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.model, self._spaces = policy.model, policy.spaces
        self._has_critic = policy.settings.has_critic

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        model, layout = self.model, self._spaces.layout
        numbers = torch.cat(list(map(_encode, layout.leaves, inputs)), 1)
        scaled = model.normalizer(numbers.unflatten(1, layout.input_shape), torch.float32)
        features, lstm_state = model.step_lstm(model.torso(scaled), inputs[-1])
        action = _decode(self._spaces, model.actor.most_likely(features))
        outputs = [action, model.actor.logits(features)]
        if self._has_critic:
            returns = model.forecast(features)
            outputs += [returns.mean, *returns]
        return (*outputs, lstm_state) if model.lstm else tuple(outputs)


def export_onnx(policy: Policy) -> bytes:
    import_extra("onnxscript", extra="onnx")
    leaves, model = policy.spaces.layout.leaves, policy.model
    model.normalizer.centre_on_zero_output()
    inputs = {leaf.name: torch.from_numpy(np.array([leaf.space.sample()] * 2)) for leaf in leaves}
    outputs = [*_POLICY_OUTPUTS, *_CRITIC_OUTPUTS * policy.settings.has_critic]
    if model.lstm:
        inputs["memory:in"] = torch.zeros(2, model.lstm_state_size)
        outputs.append("memory:out")
    batch, exporter_log = torch.export.Dim("batch"), logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)  # It lists operators of libraries that are not installed.
    try:
        with refusing("Cannot export the model"), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Exported(policy).eval(),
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


def _encode(leaf: Leaf, values: Tensor) -> Tensor:  # [N, ...] -> [N, leaf.size]
    """The same as `Leaf.encode`, in Torch."""
    space = leaf.space
    if leaf.pixel_range:
        low, high = leaf.pixel_range
        values = values.permute(0, *(1 + axis for axis in leaf.axes))
        values = values if leaf.is_integer else (values.float() - low) * (255 / (high - low))
    values = values.reshape(values.shape[0], -1)
    if isinstance(space, Discrete | MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, Discrete) else space.nvec).tolist()
        indices = values.long() - torch.tensor(np.ravel(space.start))
        values = torch.cat(list(map(functional.one_hot, indices.unbind(1), counts)), 1)
    return values.float()


def _decode(spaces: Spaces, actions: Tensor) -> Tensor:
    """The same as `Spaces.decode`, in Torch."""
    space = spaces.action
    actions = actions.reshape(actions.shape[0], *space.shape or ())
    if isinstance(space, Box):
        centre, radius = map(torch.tensor, spaces.action_frame)
        actions = centre.float() + radius.float() * actions
        if not np.issubdtype(space.low.dtype, np.floating):
            actions = actions.round()
        actions = actions.clamp(torch.tensor(space.low).float(), torch.tensor(space.high).float())
    elif isinstance(space, Discrete | MultiDiscrete):
        actions = actions + torch.tensor(space.start)
    return actions.to(torch.from_numpy(np.zeros(1, space.dtype)).dtype)

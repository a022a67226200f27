"""An LSTM between the torso and the heads, as in A3C-LSTM."""

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """A state is the cell's output and its contents, side by side."""

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.cell = cell = nn.LSTMCell(features, units)
        for weight, bias in ((cell.weight_ih, cell.bias_ih), (cell.weight_hh, cell.bias_hh)):
            for gate in weight.data.chunk(4):
                nn.init.orthogonal_(gate)
            nn.init.zeros_(bias)
        cell.bias_ih.data.chunk(4)[1].fill_(1)  # The forget gate starts open.

    def forward(
        self,
        features: Tensor,  # [T, B, F]
        state: Tensor,  # [B, 2 H], before the first step
        fresh: Tensor,  # [T, B], whether the step is the first of its game
    ) -> Tensor:  # [T, B, 2 H], after each step
        output, contents = state.chunk(2, -1)
        outputs, all_contents = [], []
        for seen, kept in zip(
            features.unbind(), (~fresh).unsqueeze(-1).to(state.dtype), strict=True
        ):
            output, contents = self.cell(seen, (output * kept, contents * kept))
            outputs.append(output)
            all_contents.append(contents)
        return torch.cat([torch.stack(outputs), torch.stack(all_contents)], -1)

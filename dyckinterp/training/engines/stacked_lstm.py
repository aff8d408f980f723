"""The `stacked` engine's LSTMs: torch.nn.LSTM's arithmetic, with weights of its own for each twin."""

from typing import Any

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor

from dyckinterp.language.tokens import END

Gates = Float[Tensor, "pos twin string 4*hidden"]  # in torch's order: input, forget, cell, output
Hidden = Float[Tensor, "pos twin string hidden"]


class _Recurrence(torch.autograd.Function):
    """One layer's steps, given the part of each gate that comes from the layer below.

    Its backward pass is written out because autograd would form a gradient of the whole matrix at every position.
    Here that is one product, and the loop holds only what depends on the next position.
    """

    @staticmethod
    def forward(ctx: Any, from_below: Gates, matrix: Float[Tensor, "twin 4*hidden hidden"]) -> Hidden:
        gates, size = from_below.clone(memory_format=torch.contiguous_format), matrix.shape[-1]
        # Index 0 holds the zeros before the first position.
        cells, hiddens = (gates.new_zeros(len(gates) + 1, *gates.shape[1:3], size) for _ in range(2))
        for at, step in enumerate(gates):
            i, f, g, o = step.baddbmm_(hiddens[at], matrix.mT).chunk(4, dim=-1)
            torch.addcmul(f.sigmoid_() * cells[at], i.sigmoid_(), g.tanh_(), out=cells[at + 1])
            torch.mul(o.sigmoid_(), cells[at + 1].tanh(), out=hiddens[at + 1])
        ctx.save_for_backward(gates, cells, hiddens, matrix)
        return hiddens[1:]

    @staticmethod
    def backward(ctx: Any, d_outputs: Hidden) -> tuple[Gates, Float[Tensor, "twin 4*hidden hidden"]]:
        gates, cells, hiddens, matrix = ctx.saved_tensors
        i, f, g, o = gates.chunk(4, dim=-1)
        squashed = cells[1:].tanh()
        hidden_by_cell = o * (1 - squashed**2)
        # At first these are slopes: of the cell by the first three gates' inputs, and of the output by the last one's.
        d_gates = torch.cat([g * i * (1 - i), cells[:-1] * f * (1 - f), i * (1 - g**2), squashed * o * (1 - o)], dim=-1)
        d_next_gates, d_next_cell = torch.zeros_like(gates[0]), torch.zeros_like(cells[0])
        for at in reversed(range(len(gates))):
            d_hidden = torch.baddbmm(d_outputs[at], d_next_gates, matrix)
            d_cell = torch.addcmul(d_next_cell, d_hidden, hidden_by_cell[at])
            d_next_gates = d_gates[at].mul_(torch.cat([d_cell, d_cell, d_cell, d_hidden], dim=-1))
            d_next_cell = d_cell * f[at]
        return d_gates, torch.einsum("ptsg,ptsh->tgh", d_gates, hiddens[:-1])


def forward(
    w: dict[str, Tensor],
    tokens: Int[Tensor, "twin string pos"],
    n_layers: int,
    reads_last: Bool[Tensor, " twin"],
    everywhere: bool,
) -> Float[Tensor, "twin place logit"]:
    """The logits at every position of every string, or else where each string is read.

    That is at END or, for the twins that `reads_last` marks, at the last position.
    """
    # Products with one-hot rows, since the gradient of indexing is not repeatable on a GPU.
    one_hot = (tokens[..., None] == torch.arange(w["embed.weight"].shape[1], device=tokens.device)).to(
        w["embed.weight"].dtype
    )
    positions = tokens.shape[2]
    x = torch.einsum("tspv,tvd->ptsd", one_hot, w["embed.weight"])
    for layer in range(n_layers):
        bias = w[f"lstm.bias_ih_l{layer}"] + w[f"lstm.bias_hh_l{layer}"]
        rows = rearrange(x, "pos twin string size -> twin (pos string) size")
        from_below = torch.baddbmm(bias[:, None], rows, w[f"lstm.weight_ih_l{layer}"].mT)
        from_below = rearrange(from_below, "twin (pos string) gate -> pos twin string gate", pos=positions)
        x = _Recurrence.apply(from_below, w[f"lstm.weight_hh_l{layer}"])
    if everywhere:
        read = rearrange(x, "pos twin string size -> twin (string pos) size")
    else:
        is_last = torch.arange(positions, device=tokens.device) == positions - 1
        is_read = torch.where(reads_last[:, None, None], is_last, tokens == END).to(x.dtype)
        read = torch.einsum("tsp,ptsh->tsh", is_read, x)
    return torch.baddbmm(w["unembed.bias"][:, None], read, w["unembed.weight"].mT)

"""Many twins of one shape as batched tensors, in device-generic torch: the engine for GPUs.

Every tensor has the twin as its first axis and nothing sums over it, so twins cannot disturb each
other. On a GPU, a step has static shapes and never waits for the device. A CPU gains nothing from
that, so there each step drops the padding past its longest string.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.tokens import END, PAD, SYMBOLS, Tokens, end_positions
from dyckinterp.models.devices import full_float32
from dyckinterp.training.engines import State
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import Weights, shapes

BETAS, EPSILON = (0.9, 0.999), 1e-8
Stream = Float[Tensor, "twin string pos d_model"]
Stack = dict[str, Tensor]  # each weight, with the twin as a first axis


def _norm(x: Stream, w: Stack, name: str) -> Stream:
    unit = functional.layer_norm(x, x.shape[-1:], eps=1e-5)
    return torch.addcmul(w[f"{name}.b"][:, None, None], unit, w[f"{name}.w"][:, None, None])


def _affine(x: Stream, matrix: Float[Tensor, "twin in out"], bias: Float[Tensor, "twin out"]) -> Stream:
    return torch.baddbmm(bias[:, None], x.flatten(1, 2), matrix).unflatten(1, x.shape[1:3])


def _attention(x: Stream, w: Stack, at: str) -> Float[Tensor, "twin string pos inner"]:
    heads = w[f"{at}.W_Q"].shape[1]
    matrix = rearrange([w[f"{at}.W_{part}"] for part in "QKV"], "part twin head d e -> twin d (part head e)")
    # The key bias has no true gradient, so rounding noise is kept from moving it.
    biases = [w[f"{at}.b_Q"], w[f"{at}.b_K"].detach(), w[f"{at}.b_V"]]
    qkv = _affine(x, matrix, rearrange(biases, "part twin head e -> twin (part head e)"))
    q, k, v = rearrange(
        qkv, "twin string pos (part head e) -> part (twin string head) pos e", part=3, head=heads
    ).unbind()
    mask = torch.full((x.shape[2],) * 2, -math.inf, dtype=x.dtype, device=x.device).triu(1)
    z = torch.baddbmm(mask, q, k.mT, alpha=q.shape[-1] ** -0.5).softmax(-1) @ v
    return rearrange(z, "(twin string head) pos e -> twin string pos (head e)", twin=len(x), head=heads)


def _end_attention(x: Stream, end: Stream, mask: Tensor, w: Stack, at: str) -> Float[Tensor, "twin string 1 inner"]:
    """W_K is folded into END's query and W_V follows the weighted sum, so no key or value is formed."""
    q = torch.einsum("tsd,thde->thse", end[:, :, 0], w[f"{at}.W_Q"]) + w[f"{at}.b_Q"][:, :, None]
    folded = torch.einsum("thse,thde->tshd", q * q.shape[-1] ** -0.5, w[f"{at}.W_K"])
    mixed = (folded @ x.mT + mask).softmax(-1) @ x
    return (torch.einsum("tshd,thde->tshe", mixed, w[f"{at}.W_V"]) + w[f"{at}.b_V"][:, None]).flatten(2)[:, :, None]


def forward(w: Stack, tokens: Int[Tensor, "twin string pos"], n_layers: int) -> Float[Tensor, "twin string 2"]:
    # Products with one-hot rows, since the gradient of indexing is not repeatable on a GPU.
    one_hot = (tokens[..., None] == torch.arange(len(SYMBOLS), device=tokens.device)).to(w["embed.W_E"].dtype)
    is_end = one_hot[..., END][:, :, None]  # twin string 1 pos
    x = (one_hot.flatten(1, 2) @ w["embed.W_E"]).unflatten(1, tokens.shape[1:])
    x = x + w["pos_embed.W_pos"][:, None, : tokens.shape[2]]
    for layer in range(n_layers):
        at = f"blocks.{layer}"
        normed = _norm(x, w, f"{at}.ln1")
        if layer < n_layers - 1:
            z = _attention(normed, w, f"{at}.attn")
        else:
            x = is_end @ x
            padding = torch.where(is_end.cumsum(-1) > is_end, -math.inf, 0.0)
            z = _end_attention(normed, _norm(x, w, f"{at}.ln1"), padding, w, f"{at}.attn")
        x = x + _affine(z, w[f"{at}.attn.W_O"].flatten(1, 2), w[f"{at}.attn.b_O"])
        hidden = _affine(_norm(x, w, f"{at}.ln2"), w[f"{at}.mlp.W_in"], w[f"{at}.mlp.b_in"])
        x = x + _affine(functional.gelu(hidden, approximate="tanh"), w[f"{at}.mlp.W_out"], w[f"{at}.mlp.b_out"])
    return _norm(x, w, "ln_final")[:, :, 0] @ w["unembed.W_U"][:, :, :2]


class StackedEngine:
    def __init__(self, records: Sequence[Record], train: Dataset, device: str = "cpu") -> None:
        config, self.step = records[0].config, records[0].step
        self.n_layers, self.shapes = config.n_layers, shapes(config)
        self.device = torch.device(device)

        def stack(group: str) -> Float[Tensor, "twin parameter"]:
            rows = [
                np.concatenate([getattr(record, group)[name].ravel() for name in self.shapes]) for record in records
            ]
            return torch.from_numpy(np.stack(rows)).to(device)

        self.weights, self.first, self.second = stack("weights"), stack("adam_first"), stack("adam_second")
        self.lr, self.decay, self.shrink = (
            torch.tensor([[getattr(record.config, key)] for record in records], dtype=torch.float32).to(device)
            for key in ("lr", "coupled_decay", "shrink")
        )
        self.tokens = torch.tensor(train.tokens[:, : end_positions(train.tokens).max() + 1]).to(device)
        self.labels = torch.tensor(train.labels).to(device)

    def _named(self, flat: Float[Tensor, "twin parameter"]) -> Stack:
        parts = flat.split([math.prod(shape) for shape in self.shapes.values()], dim=1)
        return {name: part.unflatten(1, shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    @full_float32()
    def take_step(self, rows: Int[Tensor, "twin batch"]) -> Float[Tensor, " twin"]:
        weights = self.weights.detach().requires_grad_()
        tokens = self.tokens[rows]
        if self.device.type == "cpu":
            tokens = tokens[..., : int((tokens != PAD).sum(-1).max())]
        logits = forward(self._named(weights), tokens, self.n_layers)
        toward_true = logits[..., 1] - logits[..., 0]
        losses = functional.softplus(torch.where(self.labels[rows], -toward_true, toward_true)).mean(1)
        (gradient,) = torch.autograd.grad(losses.sum(), weights)

        self.step += 1  # what follows is torch.optim.Adam or AdamW, with a rate and a decay for each twin
        gradient.addcmul_(self.weights, self.decay)
        self.weights.mul_(self.shrink)
        self.first.lerp_(gradient, 1 - BETAS[0])
        self.second.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        root = math.sqrt(1 - BETAS[1] ** self.step)
        scale = torch.sqrt(self.second, out=gradient).add_(EPSILON * root)
        self.weights.addcmul_(
            torch.div(self.first, scale, out=scale), self.lr, value=-root / (1 - BETAS[0] ** self.step)
        )
        return losses.detach()

    def advance(self, rows: Int[np.ndarray, "twin step batch"]) -> Float[np.ndarray, "twin step"]:
        batches = torch.tensor(rows).to(self.device).unbind(1)
        return torch.stack([self.take_step(batch) for batch in batches], dim=1).cpu().numpy()

    @torch.no_grad()
    @full_float32()
    def score(self, tokens: Tokens) -> Float[np.ndarray, "twin string 2"]:
        twins, ends, named = len(self.weights), end_positions(tokens), self._named(self.weights)
        size = max(1, (128 if self.device.type == "cpu" else 16_384) // twins)
        order, parts = np.argsort(ends, kind="stable"), []
        for first in range(0, len(order), size):
            rows = order[first : first + size]
            batch = torch.tensor(tokens[rows, : ends[rows[-1]] + 1]).to(self.device)
            parts.append(forward(named, batch.expand(twins, -1, -1), self.n_layers))
        return torch.cat(parts, dim=1).cpu().numpy()[:, np.argsort(order)]

    def states(self) -> list[State]:
        def split(flat: Tensor) -> list[Weights]:
            named = self._named(flat.cpu())
            return [{name: tensor[twin].numpy().copy() for name, tensor in named.items()} for twin in range(len(flat))]

        return list(zip(split(self.weights), split(self.first), split(self.second), strict=True))

"""Many twins of one shape as batched tensors, in device-generic torch: the engine for GPUs.

Every tensor has the twin as its first axis and nothing sums over it, so twins cannot disturb each
other. On a GPU, a step has static shapes and never waits for the device. A CPU gains nothing from
that, so there each step drops the padding past its longest string, unless an LSTM reads it.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.tokens import END, PAD, Tokens, end_positions
from dyckinterp.models.devices import full_float32
from dyckinterp.models.rotary import rotated
from dyckinterp.training.engines import State, stacked_lstm
from dyckinterp.training.engines.next_token import NO_TARGET, inputs_and_targets
from dyckinterp.twins.config import NEXT_TOKEN, TwinConfig
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import POSITIONS, Weights, is_trained, shapes

BETA1 = 0.9
Stream = Float[Tensor, "twin string pos d_model"]
Losses = Float[Tensor, " twin"]
Stack = dict[str, Tensor]  # each weight, with the twin as a first axis


def _norm(x: Stream, w: Stack, name: str) -> Stream:
    unit = functional.layer_norm(x, x.shape[-1:], eps=1e-5)
    return torch.addcmul(w[f"{name}.b"][:, None, None], unit, w[f"{name}.w"][:, None, None])


def _affine(x: Stream, matrix: Float[Tensor, "twin in out"], bias: Float[Tensor, "twin out"]) -> Stream:
    return torch.baddbmm(bias[:, None], x.flatten(1, 2), matrix).unflatten(1, x.shape[1:3])


def _attention(x: Stream, w: Stack, at: str, is_rotary: bool) -> Float[Tensor, "twin string pos inner"]:
    heads = w[f"{at}.W_Q"].shape[1]
    matrix = rearrange([w[f"{at}.W_{part}"] for part in "QKV"], "part twin head d e -> twin d (part head e)")
    # Unless keys are rotated, their bias has no true gradient, so rounding noise is kept from moving it.
    biases = [w[f"{at}.b_Q"], w[f"{at}.b_K"] if is_rotary else w[f"{at}.b_K"].detach(), w[f"{at}.b_V"]]
    qkv = _affine(x, matrix, rearrange(biases, "part twin head e -> twin (part head e)"))
    q, k, v = rearrange(
        qkv, "twin string pos (part head e) -> part (twin string head) pos e", part=3, head=heads
    ).unbind()
    if is_rotary:
        positions = torch.arange(x.shape[2], device=x.device)
        q, k = rotated(q, positions), rotated(k, positions)
    mask = torch.full((x.shape[2],) * 2, -math.inf, dtype=x.dtype, device=x.device).triu(1)
    z = torch.baddbmm(mask, q, k.mT, alpha=q.shape[-1] ** -0.5).softmax(-1) @ v
    return rearrange(z, "(twin string head) pos e -> twin string pos (head e)", twin=len(x), head=heads)


def _end_attention(x: Stream, end: Stream, mask: Tensor, w: Stack, at: str) -> Float[Tensor, "twin string 1 inner"]:
    """W_K is folded into END's query and W_V follows the weighted sum, so no key or value is formed."""
    q = torch.einsum("tsd,thde->thse", end[:, :, 0], w[f"{at}.W_Q"]) + w[f"{at}.b_Q"][:, :, None]
    folded = torch.einsum("thse,thde->tshd", q * q.shape[-1] ** -0.5, w[f"{at}.W_K"])
    mixed = (folded @ x.mT + mask).softmax(-1) @ x
    return (torch.einsum("tshd,thde->tshe", mixed, w[f"{at}.W_V"]) + w[f"{at}.b_V"][:, None]).flatten(2)[:, :, None]


def forward(
    w: Stack, tokens: Int[Tensor, "twin string pos"], config: TwinConfig, everywhere: bool
) -> Float[Tensor, "twin place d_model"]:
    """What the unembedding reads at every position of every string, or else at each string's END."""
    # Products with one-hot rows, since the gradient of indexing is not repeatable on a GPU.
    one_hot = (tokens[..., None] == torch.arange(w["embed.W_E"].shape[1], device=tokens.device)).to(
        w["embed.W_E"].dtype
    )
    is_end = one_hot[..., END][:, :, None]  # twin string 1 pos
    x = (one_hot.flatten(1, 2) @ w["embed.W_E"]).unflatten(1, tokens.shape[1:])
    is_rotary = config.positions == "rotary"
    if not is_rotary:
        table = w[POSITIONS] if is_trained(POSITIONS, config) else w[POSITIONS].detach()
        x = x + table[:, None, : tokens.shape[2]]
    for layer in range(config.n_layers):
        at = f"blocks.{layer}"
        normed = _norm(x, w, f"{at}.ln1")
        if everywhere or layer < config.n_layers - 1:
            z = _attention(normed, w, f"{at}.attn", is_rotary)
        elif is_rotary:  # each key is turned by its own position, so W_K cannot be folded into END's query
            x, z = is_end @ x, is_end @ _attention(normed, w, f"{at}.attn", is_rotary)
        else:
            x = is_end @ x
            padding = torch.where(is_end.cumsum(-1) > is_end, -math.inf, 0.0)
            z = _end_attention(normed, _norm(x, w, f"{at}.ln1"), padding, w, f"{at}.attn")
        x = x + _affine(z, w[f"{at}.attn.W_O"].flatten(1, 2), w[f"{at}.attn.b_O"])
        if config.attention_only:
            continue
        hidden = _affine(_norm(x, w, f"{at}.ln2"), w[f"{at}.mlp.W_in"], w[f"{at}.mlp.b_in"])
        x = x + _affine(functional.gelu(hidden, approximate="tanh"), w[f"{at}.mlp.W_out"], w[f"{at}.mlp.b_out"])
    return _norm(x, w, "ln_final").flatten(1, 2)


def _answer_losses(logits: Float[Tensor, "twin string answer"], answers: Int[Tensor, "twin string"]) -> Losses:
    """Cross-entropy, from the odds against the right answer. So it stays precise where a twin is sure."""
    is_right = answers[..., None] == torch.arange(logits.shape[-1], device=logits.device)
    others = logits.masked_fill(is_right, -math.inf).logsumexp(-1)
    return functional.softplus(others - (logits * is_right).sum(-1)).mean(1)


def _next_token_losses(logits: Float[Tensor, "twin place token"], targets: Int[Tensor, "twin place"]) -> Losses:
    losses = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return losses.view_as(targets).sum(1) / (targets != NO_TARGET).sum(1)


class StackedEngine:
    def __init__(self, records: Sequence[Record], train: Dataset, device: str = "cpu") -> None:
        config, self.step = records[0].config, records[0].step
        self.network, self.shapes = config.network, shapes(config)
        self.device, self.is_lstm = torch.device(device), config.arch == "lstm"
        reads_last = [record.config.readout == "last" for record in records]
        self.reads_last, self.needs_padding = torch.tensor(reads_last).to(device), any(reads_last)

        def stack(group: str) -> Float[Tensor, "twin parameter"]:
            rows = [
                np.concatenate([getattr(record, group)[name].ravel() for name in self.shapes]) for record in records
            ]
            return torch.from_numpy(np.stack(rows)).to(device)

        self.weights, self.first, self.second = stack("weights"), stack("adam_first"), stack("adam_second")

        def for_each_twin(values: Iterable[float]) -> Float[Tensor, "twin 1"]:
            return torch.tensor([[value] for value in values], dtype=torch.float32).to(device)

        configs = [record.config for record in records]
        self.lr, self.decay, self.shrink, self.beta2, self.eps = (
            for_each_twin(getattr(each, key) for each in configs)
            for key in ("lr", "coupled_decay", "shrink", "beta2", "eps")
        )
        # These two are worked out in float64, since beta2 is close to 1.
        self.one_less_beta2 = for_each_twin(1 - each.beta2 for each in configs)
        self.log_beta2 = for_each_twin(math.log(each.beta2) if each.beta2 else -math.inf for each in configs)
        clips = [each.clip or math.inf for each in configs]
        self.clip = for_each_twin(clips) if min(clips) < math.inf else None
        self.frozen = [name for name in self.shapes if not is_trained(name, config)]
        self.answer_logits = torch.tensor(config.answer_logits).to(device)
        self.is_next_token = config.objective == NEXT_TOKEN
        tokens, targets = inputs_and_targets(train) if self.is_next_token else (train.tokens, train.answers)
        self.tokens, self.targets = self._on_device(tokens), torch.tensor(targets).to(device)

    def _on_device(self, tokens: Tokens) -> Int[Tensor, "string pos"]:
        """Without the padding that no twin reads."""
        if not self.needs_padding:
            tokens = tokens[:, : (tokens != PAD).sum(1).max()]
        return torch.tensor(tokens).to(self.device)

    def _logits(
        self, w: Stack, tokens: Int[Tensor, "twin string pos"], everywhere: bool = False
    ) -> Float[Tensor, "twin place logit"]:
        """Those of the answers where each string is read, or else all logits at every position."""
        if self.is_lstm:
            logits = stacked_lstm.forward(w, tokens, self.network.n_layers, self.reads_last, everywhere)
            return logits if everywhere else logits.index_select(-1, self.answer_logits)
        unembedding = w["unembed.W_U"] if everywhere else w["unembed.W_U"].index_select(-1, self.answer_logits)
        return forward(w, tokens, self.network, everywhere) @ unembedding

    def _named(self, flat: Float[Tensor, "twin parameter"]) -> Stack:
        parts = flat.split([math.prod(shape) for shape in self.shapes.values()], dim=1)
        return {name: part.unflatten(1, shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    @full_float32()
    def take_step(self, rows: Int[Tensor, "twin batch"]) -> Float[Tensor, " twin"]:
        weights = self.weights.detach().requires_grad_()
        tokens = self.tokens[rows]
        if self.device.type == "cpu" and not self.needs_padding:
            tokens = tokens[..., : int((tokens != PAD).sum(-1).max())]
        logits, targets = self._logits(self._named(weights), tokens, self.is_next_token), self.targets[rows].long()
        if self.is_next_token:
            losses = _next_token_losses(logits, targets[..., : tokens.shape[-1]].flatten(1))
        else:
            losses = _answer_losses(logits, targets)
        (gradient,) = torch.autograd.grad(losses.sum(), weights)

        if self.clip is not None:  # as torch.nn.utils.clip_grad_norm_ does
            gradient.mul_((self.clip / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp_(max=1))
        frozen = {name: self._named(self.weights)[name].clone() for name in self.frozen}

        self.step += 1  # what follows is torch.optim.Adam or AdamW, with settings of its own for each twin
        gradient.addcmul_(self.weights, self.decay)
        self.weights.mul_(self.shrink)
        self.first.lerp_(gradient, 1 - BETA1)
        self.second.mul_(self.beta2).addcmul_(gradient.square_(), self.one_less_beta2)
        root = torch.sqrt(-torch.expm1(self.step * self.log_beta2))  # of 1 - beta2 ** step
        scale = torch.sqrt(self.second, out=gradient).add_(self.eps * root)
        self.weights.addcmul_(
            torch.div(self.first, scale, out=scale), self.lr * root, value=-1 / (1 - BETA1**self.step)
        )
        for name, weight in frozen.items():  # which decay would have shrunk
            self._named(self.weights)[name].copy_(weight)
        return losses.detach()

    def advance(self, rows: Int[np.ndarray, "twin step batch"]) -> Float[np.ndarray, "twin step"]:
        batches = torch.tensor(rows).to(self.device).unbind(1)
        return torch.stack([self.take_step(batch) for batch in batches], dim=1).cpu().numpy()

    @torch.no_grad()
    @full_float32()
    def score(self, tokens: Tokens) -> Float[np.ndarray, "twin string answer"]:
        twins, ends, named = len(self.weights), end_positions(tokens), self._named(self.weights)
        on_gpu = 4_096 if self.is_lstm else 16_384  # an LSTM's gates are wider than a transformer's stream
        size = max(1, (128 if self.device.type == "cpu" else on_gpu) // twins)
        order, parts = np.argsort(ends, kind="stable"), []
        for first in range(0, len(order), size):
            batch = self._on_device(tokens[order[first : first + size]])
            parts.append(self._logits(named, batch.expand(twins, -1, -1)))
        return torch.cat(parts, dim=1).cpu().numpy()[:, np.argsort(order)]

    def states(self) -> list[State]:
        def split(flat: Tensor) -> list[Weights]:
            named = self._named(flat.cpu())
            return [{name: tensor[twin].numpy().copy() for name, tensor in named.items()} for twin in range(len(flat))]

        return list(zip(split(self.weights), split(self.first), split(self.second), strict=True))

"""An LSTM with TransformerLens hook points on every gate and state."""

import warnings
from collections import defaultdict
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens import ActivationCache, HookedRootModule
from transformer_lens.hook_points import HookPoint

from dyckinterp.language.tokens import SYMBOLS
from dyckinterp.models.devices import full_float32
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights, shapes

STEP_HOOKS = ("input_gate", "forget_gate", "cell_gate", "output_gate", "cell", "hidden")


class _Layer(nn.Module):
    """One layer's hook points, and the units that `ablate` holds at a constant."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        for name in STEP_HOOKS:
            self.add_module(f"hook_{name}", HookPoint())
        self.register_buffer("held", torch.zeros(hidden, dtype=torch.bool))
        self.register_buffer("held_at", torch.zeros(hidden))


class HookedLSTM(HookedRootModule):
    """Embedding, `torch.nn.LSTM` and a linear output layer: tokens in, logits [batch, pos, 2] out.

    `hook_embed` and `blocks.<layer>.hook_<input_gate | forget_gate | cell_gate | output_gate | cell |
    hidden>` fire once per step on [batch, hidden], with the step in `hook.ctx["position"]`, so an edit
    reaches the later steps. With no hook attached, the forward pass is torch's fused one.

    The answer is read where `cfg.readout` says: at the last padded position, or at END.
    """

    def __init__(self, cfg: TwinConfig) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "HookedRootModule is deprecated", DeprecationWarning)
            super().__init__()
        assert cfg.hidden
        self.cfg = cfg
        self.has_held_units = False  # a plain flag, since looking at the buffers would stall a GPU
        with torch.random.fork_rng(devices=[]):  # torch's initialisers draw from the global generator
            self.embed = nn.Embedding(len(SYMBOLS), cfg.d_model)
            self.lstm = nn.LSTM(cfg.d_model, cfg.hidden, cfg.n_layers, batch_first=True)
            self.unembed = nn.Linear(cfg.hidden, 2)
        self.hook_embed = HookPoint()
        self.blocks = nn.ModuleList(_Layer(cfg.hidden) for _ in range(cfg.n_layers))
        self.setup()

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        result = super().load_state_dict(*args, **kwargs)
        self.has_held_units = any(block.get_buffer("held").any() for block in self.blocks)
        return result

    def hold(self, layer: int, unit: int, value: float) -> None:
        """Fix one unit's hidden state, in place. `dyckinterp.ablate` does this to a copy."""
        self.blocks[layer].get_buffer("held")[unit] = True
        self.blocks[layer].get_buffer("held_at")[unit] = value
        self.has_held_units = True

    @full_float32()
    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos 2"]:
        x = self.embed(tokens.to(self.embed.weight.device))
        hooked = any(point._forward_hooks or point._backward_hooks for point in self.hook_dict.values())
        return self.unembed(self._step_by_step(x) if hooked or self.has_held_units else self.lstm(x)[0])

    def _step_by_step(self, x: Float[Tensor, "batch pos d_model"]) -> Float[Tensor, "batch pos hidden"]:
        def fire(name: str, position: int, value: Tensor) -> Tensor:
            self.hook_dict[name].ctx["position"] = position
            return self.hook_dict[name](value.clone())  # a hook may edit in place

        steps = [fire("hook_embed", position, value) for position, value in enumerate(x.unbind(1))]
        for layer, block in enumerate(self.blocks):
            w_in, w_back, b_in, b_back = self.lstm.all_weights[layer]
            hidden = cell = x.new_zeros(len(x), self.lstm.hidden_size)
            at = f"blocks.{layer}.hook_"
            for position, value in enumerate(steps):
                gates = nn.functional.linear(value, w_in, b_in) + nn.functional.linear(hidden, w_back, b_back)
                i, f, g, o = gates.chunk(4, dim=1)
                i = fire(at + "input_gate", position, i.sigmoid())
                f = fire(at + "forget_gate", position, f.sigmoid())
                g = fire(at + "cell_gate", position, g.tanh())
                o = fire(at + "output_gate", position, o.sigmoid())
                cell = fire(at + "cell", position, f * cell + i * g)
                output = torch.where(block.get_buffer("held"), block.get_buffer("held_at"), o * cell.tanh())
                steps[position] = hidden = fire(at + "hidden", position, output)
        return torch.stack(steps, dim=1)

    def run_with_cache(  # type: ignore[override]
        self,
        tokens: Int[Tensor, "batch pos"],
        names_filter: Any = None,
        remove_batch_dim: bool = False,
        return_cache_object: bool = True,
    ) -> tuple[Tensor, Any]:
        """The logits, and each hook point's steps stacked into [batch, position, hidden]."""
        steps: dict[str, list[Tensor]] = defaultdict(list)

        def keep(value: Tensor, hook: HookPoint) -> None:
            steps[str(hook.name)].append(value.detach())

        if names_filter is None or callable(names_filter):
            names = list(filter(names_filter, self.hook_dict))
        else:
            names = [names_filter] if isinstance(names_filter, str) else list(dict.fromkeys(names_filter))
        logits = self.run_with_hooks(tokens, fwd_hooks=[(name, keep) for name in names])
        cache = ActivationCache({name: torch.stack(values, dim=1) for name, values in steps.items()}, self)
        if remove_batch_dim:
            cache.remove_batch_dim()
        return logits, cache if return_cache_object else cache.cache_dict


def build(config: TwinConfig, weights: Weights, device: str = "cpu") -> HookedLSTM:
    model = HookedLSTM(config)
    model.load_state_dict(model.state_dict() | {name: torch.tensor(weights[name]) for name in shapes(config)})
    return model.to(device)


def clone(model: HookedLSTM) -> HookedLSTM:
    """The same weights in a model of their own, with no hooks."""
    result = HookedLSTM(model.cfg).to(model.embed.weight)
    result.load_state_dict(model.state_dict())
    return result

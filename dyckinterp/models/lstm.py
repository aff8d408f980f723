"""An LSTM with TransformerLens hook points on every gate and state."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import ActivationCache, HookedRootModule
from transformer_lens.hook_points import HookPoint
from transformer_lens.utilities import Slice

from dyckinterp.errors import BadValue
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import END, PAD, numbers_in
from dyckinterp.models import padding, text_input
from dyckinterp.models.devices import full_float32
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.weights import Weights

STEP_HOOKS = ("input_gate", "forget_gate", "cell_gate", "output_gate", "cell", "hidden")


class _Layer(nn.Module):
    """One layer's hook points, and the units that `ablate` holds at a constant."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        for name in STEP_HOOKS:
            self.add_module(f"hook_{name}", HookPoint())
        self.register_buffer("held", torch.zeros(hidden, dtype=torch.bool))
        self.register_buffer("held_at", torch.zeros(hidden))


def _is_hooked(point: nn.Module) -> bool:
    return bool(point._forward_hooks or point._forward_pre_hooks or point._backward_hooks)


def _is_only_its_weights(lstm: nn.Module) -> bool:
    if type(lstm) is not nn.LSTM or "forward" in vars(lstm) or lstm._forward_hooks or lstm._forward_pre_hooks:
        return False
    return not (lstm.dropout and lstm.training)


def _fire(point: HookPoint, value: Tensor, position: int, positions: int) -> Tensor:
    """Passes one step's value through a hook point."""
    if not _is_hooked(point):
        return value
    point.ctx.update(position=position, positions=positions)
    value = point(value.clone())  # a hook may edit in place
    if point._backward_hooks and value.requires_grad:  # they fire after all the steps, and just after this
        value = value.view_as(value)
        value.register_hook(lambda _: point.ctx.update(position=position))
    return value


class HookedLSTM(HookedRootModule):
    """Embedding, `torch.nn.LSTM` and a linear output layer: tokens or strings in, logits [batch, pos, logit] out.

    It has a logit for each of the task's answers, or for each token if it was trained on next tokens.

    `hook_embed` and `blocks.<layer>.hook_<input_gate | forget_gate | cell_gate | output_gate | cell |
    hidden>` fire once per step on [batch, hidden], with the step in `hook.ctx["position"]`, so an edit
    reaches the later steps. A layer with no hook attached runs in torch's fused LSTM, which is quicker.

    The answer is at the last position. With `cfg.readout == "last"`, strings are padded to the full width and read
    there. With `"end"` they are read at END, which the padding repeats in the logits and in a cache.
    """

    def __init__(self, cfg: TwinConfig) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "HookedRootModule is deprecated", DeprecationWarning)
            super().__init__()
        assert cfg.hidden
        self.cfg = cfg
        self.has_held_units = False  # a plain flag, since looking at the buffers would stall a GPU
        with torch.random.fork_rng(devices=[]):  # torch's initialisers draw from the global generator
            self.embed = nn.Embedding(len(cfg.task.alphabet.tokens), cfg.d_model)
            self.lstm = nn.LSTM(cfg.d_model, cfg.hidden, cfg.n_layers, batch_first=True)
            self.unembed = nn.Linear(cfg.hidden, cfg.logit_count)
        self.hook_embed = HookPoint()
        self.blocks = nn.ModuleList(_Layer(cfg.hidden) for _ in range(cfg.n_layers))
        self.setup()

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """As torch's, and it notes whether any unit is held."""
        result = super().load_state_dict(*args, **kwargs)
        self.has_held_units = any(block.get_buffer("held").any() for block in self.blocks)
        return result

    def hold(self, layer: int, unit: int, value: float) -> None:
        """Fix one unit's hidden state at `value`, in place. `dyckinterp.ablate` does this to a copy."""
        self.blocks[layer].get_buffer("held")[unit] = True
        self.blocks[layer].get_buffer("held_at")[unit] = value
        self.has_held_units = True

    @property
    def task(self) -> Task:
        return self.cfg.task

    @cached_property
    def tokenizer(self) -> Any:
        return text_input.make_tokenizer(self.task.alphabet)

    to_tokens = text_input.to_tokens

    def to_str_tokens(self, input: Any, prepend_bos: bool | None = None) -> list[Any]:
        """Each token's name: a list for one string, and a list of such lists for several."""
        numbers = numbers_in(input)
        rows = (self.to_tokens(input, prepend_bos) if numbers is None else np.atleast_2d(numbers)).tolist()
        names = [self.tokenizer.convert_ids_to_tokens(row) for row in rows]
        is_one_string = isinstance(input, str) or (numbers is not None and len(rows) == 1)
        return names[0] if is_one_string else names

    def to_string(self, tokens: Any) -> str | list[str]:
        """Tokens as text, with START, END and PAD spelled out: a string for one row, and a list for a batch."""
        numbers = torch.as_tensor(tokens, device="cpu")
        return self.tokenizer.batch_decode(numbers) if numbers.ndim == 2 else self.tokenizer.decode(numbers)

    @full_float32()
    def forward(self, tokens: Any) -> Float[Tensor, "batch pos logit"]:
        """The logits at each position, for strings, a Dataset or token rows."""
        tokens = torch.atleast_2d(text_input.as_input(self, tokens)).to(next(self.parameters()).device)
        context = self.task.alphabet.context
        if text_input.reads_padding(self) and tokens.shape[1] < context and (tokens == END).any():
            tokens = nn.functional.pad(tokens, (0, context - tokens.shape[1]), value=PAD)
        padded = None if text_input.reads_padding(self) else padding.to_copy_in(tokens)
        hooked = [point for point in self.hook_dict.values() if _is_hooked(point)]
        for point in hooked:
            point.ctx["padded_tokens"] = padded  # for the caching hooks
        x = self.embed(tokens)
        logits = self.unembed(self._layer_by_layer(x) if hooked or self.has_held_units else self.lstm(x)[0])
        return text_input.marked(padding.with_end_copied(logits, padded), self)

    def _layer_by_layer(self, x: Float[Tensor, "batch pos d_model"]) -> Float[Tensor, "batch pos hidden"]:
        """On a CPU, a layer with no hook and no held unit is still fused. cuDNN wants all the layers at once."""
        if not _is_only_its_weights(self.lstm):
            raise BadValue(
                "hook points and ablated units need the LSTM's layers to be run from their weights. That would pass "
                "over the change to the module `lstm`: a hook on it, pruning, dropout, or another class or forward."
            )
        if _is_hooked(self.hook_embed):
            x = torch.stack([_fire(self.hook_embed, step, at, x.shape[1]) for at, step in enumerate(x.unbind(1))], 1)
        for block, weights in zip(self.blocks, self.lstm.all_weights, strict=True):
            if x.is_cpu and not block.get_buffer("held").any() and not any(map(_is_hooked, block.children())):
                start = x.new_zeros(1, len(x), self.lstm.hidden_size)
                x = torch.lstm(x, (start, start), tuple(weights), True, 1, 0.0, self.training, False, True)[0]
            else:
                x = self._step_by_step(block, weights, x)
        return x

    def _step_by_step(
        self, block: nn.Module, weights: Sequence[Tensor], x: Float[Tensor, "batch pos input"]
    ) -> Float[Tensor, "batch pos hidden"]:
        def fire(name: str, value: Tensor) -> Tensor:
            return _fire(getattr(block, f"hook_{name}"), value, len(outputs), x.shape[1])

        w_in, w_back, b_in, b_back = weights
        hidden = cell = x.new_zeros(len(x), self.lstm.hidden_size)
        outputs: list[Tensor] = []
        for step in x.unbind(1):
            gates = nn.functional.linear(step, w_in, b_in) + nn.functional.linear(hidden, w_back, b_back)
            i, f, g, o = gates.chunk(4, dim=1)
            i = fire("input_gate", i.sigmoid())
            f = fire("forget_gate", f.sigmoid())
            g = fire("cell_gate", g.tanh())
            o = fire("output_gate", o.sigmoid())
            cell = fire("cell", f * cell + i * g)
            hidden = o * cell.tanh()
            if self.has_held_units:
                hidden = torch.where(block.get_buffer("held"), block.get_buffer("held_at"), hidden)
            hidden = fire("hidden", hidden)
            outputs.append(hidden)
        return torch.stack(outputs, dim=1)

    def get_caching_hooks(
        self,
        names_filter: Any = None,
        incl_bwd: bool = False,
        device: Any = None,
        remove_batch_dim: bool = False,
        cache: dict[str, Tensor] | None = None,
        pos_slice: Any = None,
    ) -> tuple[dict[str, Tensor], list[Any], list[Any]]:
        """As TransformerLens's, but the hooks stack their steps into [batch, position, hidden]."""
        if incl_bwd:
            raise BadValue("an LSTM's gradients are not cached. Add a hook with dir='bwd', which fires at each step.")
        stacked = {} if cache is None else cache
        steps: dict[str, list[Tensor]] = defaultdict(list)

        def keep(value: Tensor, hook: HookPoint) -> None:
            name = str(hook.name)
            steps[name][hook.ctx["position"] :] = [value.detach().to(device)]
            if len(steps[name]) == hook.ctx["positions"]:
                whole = padding.with_end_copied(torch.stack(steps.pop(name), dim=1), hook.ctx["padded_tokens"])
                whole = Slice.unwrap(pos_slice).apply(whole, dim=1)
                if remove_batch_dim and len(whole) != 1:
                    raise BadValue(f"remove_batch_dim is for one string, and there are {len(whole)}.")
                stacked[name] = whole[0] if remove_batch_dim else whole

        if names_filter is None or callable(names_filter):
            names = list(filter(names_filter, self.hook_dict))
        else:
            names = [names_filter] if isinstance(names_filter, str) else list(dict.fromkeys(names_filter))
        return stacked, [(name, keep) for name in names], []

    def add_caching_hooks(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Attach the hooks of `get_caching_hooks` until `reset_hooks`. Each pass fills the dict that this returns."""
        cache, hooks, _ = self.get_caching_hooks(*args, **kwargs)
        for name, hook in hooks:
            self.add_hook(name, hook)
        return cache

    def run_with_cache(  # type: ignore[override]
        self,
        tokens: Any,
        names_filter: Any = None,
        remove_batch_dim: bool = False,
        return_cache_object: bool = True,
        **options: Any,
    ) -> tuple[Tensor, Any]:
        """As TransformerLens's, with each hook point's steps stacked into [batch, position, hidden]."""
        logits, cache = super().run_with_cache(
            tokens, names_filter=names_filter, remove_batch_dim=remove_batch_dim, **options
        )
        if return_cache_object:
            cache = ActivationCache(cache, self, has_batch_dim=not remove_batch_dim)
        return logits, cache


def build(config: TwinConfig, weights: Weights, device: str = "cpu") -> HookedLSTM:
    with torch.device("cpu"):
        model = HookedLSTM(config)
        model.load_state_dict(model.state_dict() | {name: torch.tensor(array) for name, array in weights.items()})
    return model.to(device)

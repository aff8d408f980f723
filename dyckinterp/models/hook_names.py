"""The ways to name hook points, checked against a model."""

from collections.abc import Callable, Iterable

from transformer_lens.utilities import get_act_name

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.models.examination import Model, examine, is_of_absent_mlp

Names = str | Iterable[str] | Callable[[str], bool] | None


def _fires(model: Model, name: str) -> bool:
    """TransformerLens lists hook points that run only when a flag in the config asks for them."""
    flags = {
        "hook_result": "use_attn_result",
        "hook_attn_in": "use_attn_in",
        "hook_mlp_in": "use_hook_mlp_in",
        **dict.fromkeys(("hook_q_input", "hook_k_input", "hook_v_input"), "use_split_qkv_input"),
    }
    flag = flags.get(name.rpartition(".")[2])
    return flag is None or getattr(model.cfg, flag)


def hook_names(model: Model, names: Names) -> list[str]:
    """Full names, from full names, endings that pick every layer's (`"pattern"`), or a predicate."""
    examined = examine(model)
    valid = [name for name in model.hook_dict if _fires(model, name) and not is_of_absent_mlp(model, name)]
    if names is None or callable(names):
        chosen = [name for name in filter(names, valid) if name in examined.firing]
    else:
        chosen = []
        for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
            endings = (f".{name}", f".hook_{name}")
            matches = [full for full in valid if f".{full}".endswith(endings)]
            if not matches and isinstance(name, str) and get_act_name(name) in valid:
                matches = [get_act_name(name)]
            chosen += matches or [checks.one_of("the hook point", name, valid)]
    if not chosen:
        raise BadValue(f"the names match no hook point. Valid: {checks.listing(valid, 80)}.")
    examined.require_firing(chosen)
    return list(dict.fromkeys(chosen))


def in_every_layer(model: Model, ending: str) -> list[str]:
    """The full name of one hook point, such as `attn.hook_pattern`, for each layer in turn."""
    names = [f"blocks.{layer}.{ending}" for layer in range(model.cfg.n_layers)]
    examine(model).require_firing(names)
    return names

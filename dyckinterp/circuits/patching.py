"""Activation patching: run one string of each pair with some activation taken from the other."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions.contrast import Contrast, Metric, one_way, pairs_for
from dyckinterp.interventions.edits import Edit, HeadOutput, MlpOutput, Neuron, Positions, Residual, Site, Unit
from dyckinterp.interventions.graph import LOGITS, Edge, node_of
from dyckinterp.interventions.runner import Runner, means_of
from dyckinterp.interventions.sites import all_heads, graph_in, mlps_in, positions_in
from dyckinterp.language.drawing import Data
from dyckinterp.language.pairs import Pairs
from dyckinterp.language.tokens import end_positions
from dyckinterp.models import any_model
from dyckinterp.models.examination import HookedLSTM, Model

OVER = ("heads", "mlps", "residual", "edges", "inputs", "neurons")
Place = tuple[dict[str, Any], list[Site]]  # a row's labels, and what is patched for it


def patch(
    model: Model,
    pairs: Pairs | str = "first_symbol",
    over: str = "heads",
    data: Data = None,
    *,
    direction: str = "restore",
    metric: Metric | None = None,
    positions: int | Iterable[int] | None = None,
    replacement: str = "pair",
) -> pd.DataFrame:
    """Patch each component in turn, and measure how much of the difference within the pairs it carries.

    With True and False, pairs that run opposite ways would cancel in a mean, so the minority is turned round, with a
    warning. In a tie the True side is clean. If one of the task's rules separates every pair, it says which way each
    runs. The twin's own logit difference says so if there is no such rule and it answers some pairs each way, or if
    over half of the difference within the pairs that it tells apart would still cancel. Pairs whose answers are words
    are never turned, since each is measured by its own two answers.

    Args:
        pairs: Pairs, or what to build from `data`: a rule's name, for its `rule_pairs`, or for the brackets also
            `"first_symbol"`, `"count"` or `"nesting"`.
        over: `"heads"`, `"mlps"`, `"neurons"`, `"edges"`, `"inputs"` (each head's q, k and v) or `"residual"` (the
            stream before each layer, one position at a time). For an LSTM there is `"units"`.
        data: Splits or strings. The default is the twin's own data.
        direction: `"restore"` patches the clean string's activation into the corrupt run, and shows what suffices.
            `"break"` does the reverse, and shows what is needed.
        metric: A function from the logits at END, a tensor of [string, answer] in the order of `task.answers`, to a
            number for each string. The default is the logit of True less that of False or, with words, the logit of
            the clean string's answer less that of the corrupt string's.
        positions: Where to patch. 0 is START, 1 the first symbol, -1 END and -2 the last symbol. The default is
            everywhere.
        replacement: `"pair"` takes the value from the pair's other string. `"mean"` and `"zero"` are as for `ablate`.

    Returns:
        A row a component. `clean`, `corrupt` and `patched` are the metric's means over the pairs. `effect` is
        `patched` less the run without the patch, and `restored` is that as a share of the way to the other side.
        `told_apart` is the share of pairs whose two strings the intact twin answers differently.
    """
    model = any_model.tied(model, pairs, data)
    if over == "units" and isinstance(model, HookedLSTM):
        units = itertools.product(range(model.cfg.n_layers), range(model.cfg.hidden or 0))
        places: list[Place] = [({"layer": layer, "unit": index}, [Unit(layer, index)]) for layer, index in units]
    else:
        any_model.transformer_only(model, f"patch over {over}")
        places = _places(model, checks.one_of("over", over, OVER))
    checks.one_of("the replacement", replacement, ("pair", "mean", "zero"))
    kind: Any = "donor" if replacement == "pair" else replacement
    pairs, chosen = pairs_for(model, pairs, data), positions_in(model, positions)

    spans: list[tuple[dict[str, int], Positions]] = [({}, chosen)]
    if over == "residual":
        if kind != "donor":
            raise BadValue("the residual stream can only be patched from the pair's other string.")
        each = chosen or (-1, *range(end_positions(pairs.clean.tokens).max()))
        spans = [({"position": position}, (position,)) for position in each]
    labels = [label | where for label, _ in places for where, _ in spans]
    runs = [[Edit(site, kind, span) for site in sites] for _, sites in places for _, span in spans]
    return pd.DataFrame(labels).assign(**_effects(model, pairs, runs, direction, metric, data))


def path_patch(
    model: Model,
    pairs: Pairs | str,
    path: Sequence[str],
    data: Data = None,
    *,
    direction: str = "restore",
    metric: Metric | None = None,
    positions: int | Iterable[int] | None = None,
) -> float:
    """The share of the difference within the pairs that one path carries.

    The first node's output comes from the pair's other string, and is passed along the path alone. Whatever follows
    the last node is computed anew, so a path of two is `patch` on that edge. End it with `"logits"` to shut that out.

    `path` is a source and then targets, such as `["L0H1", "L0MLP", "L1H2.v"]`. A head within it is entered by the input
    named, and left by its output. `positions` says where the first node's output is patched. The other arguments are
    as for `patch`, and the result is its `restored`.
    """
    model = any_model.tied(model, pairs, data)
    graph = graph_in(any_model.transformer_only(model, "path_patch"))
    steps = [] if isinstance(path, str) or not isinstance(path, Iterable) else list(path)
    if len(steps) < 2 or LOGITS in steps[:-1]:
        raise BadValue("a path is a source and one or more targets, such as ['embed', 'L0H0.k', 'logits'].")
    sources = [steps[0], *(node_of(str(step)) for step in steps[1:-1])]
    edges = [graph.edge(source, target) for source, target in zip(sources, steps[1:], strict=True)]
    edits = [Edit(edges[0], "donor", positions_in(model, positions))]
    edits += [Edit(edge, "intact") for edge in graph.edges if edge.source in sources[1:] and edge not in edges]
    return float(_effects(model, pairs_for(model, pairs, data), [edits], direction, metric, data)["restored"][0])


def _places(model: Any, over: str) -> list[Place]:
    layers, graph = range(model.cfg.n_layers), graph_in(model)
    if over == "heads":
        return [({"layer": layer, "head": head}, [HeadOutput(layer, head)]) for layer, head in all_heads(model)]
    if over == "mlps":
        return [({"layer": layer}, [MlpOutput(layer)]) for layer in mlps_in(model, "all")]
    if over == "residual":
        return [({"layer": layer}, [Residual(layer)]) for layer in layers]
    if over == "neurons":
        neurons = itertools.product(mlps_in(model, "all"), range(model.cfg.d_mlp))
        return [({"layer": layer, "neuron": index}, [Neuron(layer, index)]) for layer, index in neurons]
    if over == "edges":
        return [(edge._asdict(), [edge]) for edge in graph.edges]
    return [
        (
            {"layer": node.layer, "head": node.head, "input": target[-1]},
            [Edge(s, target) for s in graph.sources_of[target]],
        )
        for node in graph.nodes.values()
        if node.head is not None
        for target in node.targets
    ]


def _effects(
    model: Model, pairs: Pairs, runs: list[list[Edit]], direction: str, metric: Metric | None, data: Data
) -> dict[str, Any]:
    restoring = checks.one_of("the direction", direction, ("restore", "break")) == "restore"
    pairs = one_way(model, pairs)
    base, donor = (pairs.corrupt, pairs.clean) if restoring else (pairs.clean, pairs.corrupt)
    contrast = Contrast.of(model, pairs)
    clean, corrupt = contrast.mean(contrast.clean, metric), contrast.mean(contrast.corrupt, metric)

    def means() -> dict[str, Any]:
        return means_of(model, any_model.strings_for(model, data).tokens)

    # The run without edits is made in the same way as the others, so that a patch with no effect shows exactly none.
    before, *after = Runner(model, base.tokens, donor.tokens, means).scan([[], *runs])
    effect = np.array([contrast.mean(logits, metric) for logits in after]) - contrast.mean(before, metric)
    whole_way = clean - corrupt if restoring else corrupt - clean
    if contrast.is_noise or abs(whole_way) <= 1e-6 * max(abs(clean), abs(corrupt)):
        contrast.warn("`restored` is NaN", stacklevel=4)
        whole_way = np.nan
    elif contrast.is_slight:
        contrast.warn("`restored` is a share of a difference that decides nothing", stacklevel=4)
    else:
        contrast.warn_if_few(stacklevel=4)
    columns = {"clean": clean, "corrupt": corrupt, "patched": (corrupt if restoring else clean) + effect}
    return columns | {"effect": effect, "restored": effect / whole_way, "told_apart": contrast.told_apart}

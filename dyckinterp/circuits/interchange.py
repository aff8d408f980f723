"""Learns a subspace that carries the difference within pairs: distributed alignment search (arXiv 2303.02536)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.interventions import in_hooks, measures
from dyckinterp.interventions.contrast import FEWEST_TOLD_APART, Contrast, halves, pairs_for
from dyckinterp.interventions.edits import Edit, Positions, Subspace
from dyckinterp.interventions.runner import Runner
from dyckinterp.interventions.sites import positions_in
from dyckinterp.language.drawing import Data
from dyckinterp.language.pairs import Pairs, turned
from dyckinterp.language.tokens import Tokens
from dyckinterp.models import any_model
from dyckinterp.models.caching import cache, hook_names
from dyckinterp.models.devices import full_float32
from dyckinterp.models.examination import HookedLSTM, Model
from dyckinterp.models.inference import answers, logits_of
from dyckinterp.models.padding import has_two_position_axes

MOST_PAIRS = 512  # to learn from, and again to report on
FEWEST_PAIRS = 8
BATCH_SIZE, RATE = 64, 0.02
RANDOM_SUBSPACES = 5


@dataclass(frozen=True, eq=False)
class Interchange:
    """A learned subspace, and how well swapping it swaps the answer on pairs that it was not learned from.

    Attributes:
        at: The hook point.
        subspace: Orthonormal directions, as an array of [feature, rank].
        accuracy: The share of swaps, made in both directions, after which the answer is the donor's own.
        random: The same for random subspaces of that rank.
        full: The same for swapping the whole activation.
        told_apart: The share of all pairs whose two strings the twin answers differently. Only those are used.
        n: The held-out pairs behind the accuracies.
        note: Why there is no result, if there is none.
    """

    at: str
    subspace: Float[np.ndarray, "feature rank"]
    accuracy: float
    random: float
    full: float
    told_apart: float
    n: int
    note: str = ""

    @property
    def rank(self) -> int:
        return self.subspace.shape[1]

    def __repr__(self) -> str:
        if self.note:
            return f"No subspace of {self.at}: {self.note}"
        return (
            f"Rank {self.rank} of {len(self.subspace)} at {self.at}: interchange accuracy {self.accuracy:.2f} on "
            f"{self.n} held-out pairs.\nA random subspace gives {self.random:.2f} and a full swap {self.full:.2f}. "
            f"The twin tells {self.told_apart:.0%} of all the pairs apart."
        )

    def to_frame(self) -> pd.DataFrame:
        """The row that `pop.map(interchange)` stacks, with all but the subspace itself."""
        columns = ("at", "rank", "accuracy", "random", "full", "told_apart", "n", "note")
        return pd.DataFrame([{column: getattr(self, column) for column in columns}])


def _both_ways(pairs: Pairs) -> tuple[Tokens, Tokens]:
    """The strings to run, and their donors: first the clean ones, and then the corrupt ones."""
    clean, corrupt = pairs.clean.tokens, pairs.corrupt.tokens
    return np.vstack([corrupt, clean]), np.vstack([clean, corrupt])


def interchange(
    model: Model,
    pairs: Pairs | str = "count",
    at: str | None = None,
    rank: int = 1,
    data: Data = None,
    *,
    positions: int | Iterable[int] | None = None,
    steps: int = 100,
    seed: int = 0,
) -> Interchange:
    """Learn a subspace of a hook point which, taken from a pair's other string, brings that string's answer with it.

    It uses the pairs whose two strings the twin answers differently, learns on half, and reports on the other half.
    Each pair is swapped both ways. The loss is the cross-entropy of the swapped answer, plus the squared error against
    the donor's own logit difference, which keeps it from overshooting. That difference is between the two answers that
    the twin gives to the pair.

    A direction that carries the same signal and is never read can mix in, and swapping everywhere does not say where
    the signal is. `pairs` and `data` are as for `patch`. If the twin hardly tells the pairs apart, the accuracies are
    NaN, and there is a warning.

    Args:
        at: One hook point. The default is the first layer's output, or in an LSTM its cell state.
        rank: The subspace's dimension.
        positions: Where to swap, as for `patch`. The default is everywhere.
        steps: Steps of Adam. It starts from the directions in which the pairs differ most.
        seed: The seed of the split, the batches and the random subspaces.
    """
    model = any_model.tied(model, pairs, data)
    hook = _one_hook(model, at)
    pairs, chosen = pairs_for(model, pairs, data), positions_in(model, positions)
    width = cache(model, pairs.clean[:BATCH_SIZE], hook)[hook][0, 0].numel()
    rank, steps = checks.whole("rank", rank, 1, width), checks.whole("steps", steps, 0, 100_000)
    contrast = Contrast.of(model, pairs)
    if contrast.told_apart < FEWEST_TOLD_APART:
        note = contrast.warn("no subspace is learned")
        return Interchange(hook, np.full((width, rank), np.nan), np.nan, np.nan, np.nan, contrast.told_apart, 0, note)
    if contrast.differs.sum() < FEWEST_PAIRS:
        raise BadValue(f"this needs {FEWEST_PAIRS} pairs that the twin tells apart, and has {contrast.differs.sum()}.")
    contrast.warn_if_few()

    # The string with the later answer, such as True, comes first. So the way that a pair was written does not matter.
    ordered = turned(pairs, answers(contrast.clean) < answers(contrast.corrupt))
    training, held_out = halves(ordered[contrast.differs], seed, MOST_PAIRS, MOST_PAIRS)
    random = np.random.RandomState(seed)
    learned = _learn(model, training, hook, chosen, rank, steps, random)
    controls = [_orthonormal(torch.from_numpy(random.normal(size=(width, rank)))) for _ in range(RANDOM_SUBSPACES)]

    base, donor = _both_ways(held_out)
    wanted = answers(logits_of(model, donor))
    everything = torch.eye(width, device="cpu")
    runs = [[Edit(Subspace(hook, basis), "donor", chosen)] for basis in (learned, everything, *controls)]
    accuracy, full, *by_chance = (
        float(np.mean(answers(logits) == wanted)) for logits in Runner(model, base, donor).scan(runs)
    )
    return Interchange(
        hook, learned.numpy(), accuracy, float(np.mean(by_chance)), full, contrast.told_apart, len(held_out)
    )


def _one_hook(model: Model, at: str | None) -> str:
    default = "blocks.0.hook_cell" if isinstance(model, HookedLSTM) else "blocks.0.hook_resid_post"
    names = hook_names(model, at or default)
    if len(names) > 1:
        raise BadValue(f"`at` must name one hook point. Valid: {checks.listing(names, 80)}.")
    if has_two_position_axes(names[0]):
        raise BadValue(f"{names[0]} has no fixed features to find a subspace of. Try hook_q, hook_k or hook_z.")
    return names[0]


def _orthonormal(directions: Float[Tensor, "feature rank"]) -> Float[Tensor, "feature rank"]:
    return torch.linalg.qr(directions.float()).Q


@torch.inference_mode(False)
@torch.enable_grad()
@full_float32()
def _learn(
    model: Model, pairs: Pairs, hook: str, positions: Positions, rank: int, steps: int, random: np.random.RandomState
) -> Float[Tensor, "feature rank"]:
    if any(tensor.is_inference() for tensor in (*model.parameters(), *model.buffers())):
        model = any_model.clone(model)  # no gradient can pass through a model that was made in inference mode
    base_tokens, donor_tokens = _both_ways(pairs)
    base, donor = cache(model, base_tokens, hook), cache(model, donor_tokens, hook)
    differences = (donor[hook] - base[hook]).flatten(2)[base.mask].float().cpu()
    largest = torch.linalg.eigh(differences.T @ differences).eigenvectors[:, -rank:]
    # A little noise lets it leave a start that is exactly at right angles to what matters.
    directions = (largest + 0.01 * torch.from_numpy(random.normal(size=largest.shape)).float()).requires_grad_()
    adam, donor_logits = torch.optim.Adam([directions], RATE), logits_of(model, donor_tokens)
    said = answers(donor_logits)
    of_clean, of_corrupt = (np.tile(side, 2) for side in np.split(said, 2))  # the two answers to each row's pair
    margins = torch.from_numpy(measures.difference(donor_logits, of_clean, of_corrupt)).float()
    wanted, first, second = (torch.from_numpy(each).long() for each in (said, of_clean, of_corrupt))
    batch = np.arange(BATCH_SIZE)
    for _ in range(steps):
        rows = random.randint(len(wanted), size=BATCH_SIZE)
        edit = Edit(Subspace(hook, _orthonormal(directions)), "donor", positions)
        logits = in_hooks.logits(model, base.tokens[rows], [edit], {hook: donor[hook][rows]}, {}).float().cpu()
        # Cross-entropy alone rewards overshooting, through directions that the twin itself never uses. So the swap
        # must also give the donor's own logit difference.
        missed = (logits[batch, first[rows]] - logits[batch, second[rows]] - margins[rows]) / margins.std()
        loss = torch.nn.functional.cross_entropy(logits, wanted[rows]) + missed.square().mean()
        (directions.grad,) = torch.autograd.grad(loss, directions)  # the model's own gradients stay as they are
        adam.step()
    return _orthonormal(directions.detach())

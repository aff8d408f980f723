"""What ablations do to a twin's accuracy, without building a model for each."""

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.interventions.edits import Edit, HeadOutput, Unit
from dyckinterp.interventions.runner import Runner, mean_patterns, means_of
from dyckinterp.interventions.sites import all_heads
from dyckinterp.language.answers import Answers, Truths
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import Data, named_tests
from dyckinterp.language.tokens import Tokens, end_positions
from dyckinterp.models import any_model
from dyckinterp.models.examination import HookedLSTM, HookedTransformer, Model
from dyckinterp.models.inference import answers
from dyckinterp.twins.config import Head

METHODS = ("mean", "zero", "uniform")
NOT_IN_WEIGHTS = ("resample", "mean_attention")  # so `ablate` can return no model for them
SAMPLE = slice(None, None, 16)  # the strings on which a hopeless ablation is given up


class Lesions:
    """Gives the answers of `ablate(model, heads, method)` on named test sets. In an LSTM, `heads` are units.

    Means come from `means_from`, or else the set named `id`, or else the twin's own ID test set.
    """

    def __init__(self, model: Model, tests: Mapping[str, Dataset], means_from: Data = None) -> None:
        self.intact, self.tests = model, tests
        self._means_from = tests.get("id") if means_from is None else any_model.strings_for(model, means_from)
        means = cache(lambda: means_of(model, self.reference.tokens))
        self._runners = {split: Runner(model, test.tokens, means=means) for split, test in tests.items()}
        self._samples = {split: Runner(model, test.tokens[SAMPLE], means=means) for split, test in tests.items()}
        self._patterns = cache(
            lambda: mean_patterns(any_model.transformer_only(model, "attention"), self.reference.tokens)
        )
        self._answers: dict[object, Answers] = {}

    @property
    def reference(self) -> Dataset:
        return any_model.strings_for(self.intact, self._means_from)

    def _edits(self, heads: Iterable[Head], method: str) -> tuple[Edit, ...]:
        site = Unit if isinstance(self.intact, HookedLSTM) else HeadOutput
        return tuple(Edit(site(*head), method) for head in sorted(heads))  # type: ignore[arg-type]

    def prepare(self, split: str, ablations: Iterable[tuple[Iterable[Head], str]]) -> None:
        """Run several ablations together, so that they share the layers before their edits."""
        runs = dict.fromkeys(self._edits(heads, method) for heads, method in ablations)
        if new := [edits for edits in runs if (split, edits) not in self._answers]:
            for edits, logits in zip(new, self._runners[split].scan(new), strict=True):
                self._answers[split, edits] = answers(logits)

    def answers(self, split: str, heads: Iterable[Head] = (), method: str = "uniform") -> Answers:
        heads = list(heads)
        self.prepare(split, [(heads, method)])
        return self._answers[split, self._edits(heads, method)]

    def right(self, split: str, heads: Iterable[Head] = (), method: str = "uniform") -> Truths:
        return self.answers(split, heads, method) == self.tests[split].answers

    def accuracy(self, split: str, heads: Iterable[Head] = (), method: str = "uniform") -> float:
        return float(self.right(split, heads, method).mean())

    def accuracy_if_above(self, level: float, split: str, heads: Iterable[Head], method: str) -> float:
        """The accuracy, or some number below `level` if the errors on a few strings already rule that level out."""
        heads, labels = list(heads), self.tests[split].answers
        if (split, edits := self._edits(heads, method)) not in self._answers:
            at_best = 1 - np.sum(answers(self._samples[split].logits(edits)) != labels[SAMPLE]) / len(labels)
            if at_best < level - 1e-9:
                return float(at_best)
        return self.accuracy(split, heads, method)

    def accuracies(self, split: str, groups: list[list[Head]], method: str, seed: int) -> list[float]:
        """With each group of heads in turn ablated, by any method of `head_effects`."""
        test = self.tests[split]
        if method == "resample":
            runner = Runner(self.intact, test.tokens, _others(test, self.reference.tokens, seed))
            runs = runner.scan([self._edits(heads, "donor") for heads in groups])
        elif method == "mean_attention":
            runner = Runner(self.intact, test.tokens, means=self._patterns)
            runs = runner.scan([self._edits(heads, method) for heads in groups])
        else:
            return [self.accuracy(split, heads, method) for heads in groups]
        return [float(np.mean(answers(logits) == test.answers)) for logits in runs]


def _others(test: Dataset, pool: Tokens, seed: int) -> Tokens:
    """For each string, one of its length from the pool, or random symbols where the pool has none."""
    random, ends, pool_ends = np.random.RandomState(checks.seed(seed)), end_positions(test.tokens), end_positions(pool)
    alphabet = test.task.alphabet
    symbols = random.randint(len(alphabet.symbols), size=(len(test), alphabet.max_length))
    others = alphabet.from_symbols(symbols, ends - 1)
    for end in np.intersect1d(ends, pool_ends):
        others[ends == end] = pool[random.choice(np.flatnonzero(pool_ends == end), np.sum(ends == end))]
    return others


def head_effects(
    model: HookedTransformer,
    data: Data = None,
    methods: str | Iterable[str] = METHODS,
    *,
    means_from: Data = None,
    seed: int = 0,
    together: bool = False,
) -> pd.DataFrame:
    """The change in ID and OOD accuracy when each head alone is ablated, or all of them together.

    A mean output is never over PAD. The mean *pattern* is over whole padded rows, by query and key position, as in the
    follow-up study, so END gets the mean of all queries at its position.

    Args:
        methods: Any of the methods of `ablate`; `"resample"`, which takes the head's output from another string of
            the same length; and `"mean_attention"`, which fixes its attention at its mean pattern.
        means_from: The strings to take means and resamples from. The default is the ID test set, even when other
            strings are being scored. The follow-up study takes its mean attention over the OOD strings instead.
        seed: The seed of the resampling.
        together: Whether to ablate all heads at once. The result is then one row, without `layer` and `head`.

    Returns:
        A row a head: `id_intact`, `ood_intact`, and `id_change_<method>` and `ood_change_<method>` for each method.
        Given one Dataset rather than Splits, the columns begin with `data_` instead.
    """
    model = any_model.tied(model, data, means_from)
    chosen = checks.some_of("the method", methods, (*METHODS, *NOT_IN_WEIGHTS))
    any_model.transformer_only(model, "head_effects")
    lesions, heads = Lesions(model, named_tests(any_model.data_for(model, data)), means_from), all_heads(model)
    groups = [heads] if together else [[head] for head in heads]
    table = pd.DataFrame(index=range(1)) if together else pd.DataFrame(heads, columns=["layer", "head"])
    in_weights = [(group, method) for group in groups for method in chosen if method in METHODS]
    for split in lesions.tests:
        lesions.prepare(split, [([], "zero"), *in_weights])
        table[f"{split}_intact"] = lesions.accuracy(split)
    for method in chosen:
        for split in lesions.tests:
            after = lesions.accuracies(split, groups, method, seed)
            table[f"{split}_change_{method}"] = np.subtract(after, lesions.accuracy(split))
    return table

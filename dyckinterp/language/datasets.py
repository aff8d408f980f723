"""Labelled strings, and the three splits that a population shares."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dyckinterp import checks
from dyckinterp.language import rules, sampling
from dyckinterp.language.tokens import CLOSE, OPEN, Tokens, decode, encode

SPLITS = ("train", "id_test", "ood_test")


class Dataset:
    """Bracket strings with labels. It has `.strings`, `.labels` and `.tokens`, and can be indexed and added to.

    Args:
        strings: A bracket string, a list of them, or token rows.
        labels: True or False for each. The default is the NESTED rule's answers.

    >>> Dataset(["()", ")("]).labels.tolist()
    [True, False]
    """

    def __init__(self, strings: str | Iterable[str], labels: Any = None) -> None:
        if isinstance(strings, Dataset) and labels is None:
            labels = strings.labels
        self.tokens = encode(strings)
        self.labels: rules.Answers = (
            rules.nested(self.tokens) if labels is None else _as_labels(labels, len(self.tokens))
        )

    @classmethod
    def from_tokens(cls, tokens: Tokens, labels: rules.Answers | None = None) -> Dataset:
        """Make a Dataset from token rows.

        Args:
            tokens: Token rows, such as `Dataset.tokens`.
            labels: True or False for each row. The default is the NESTED rule's answers.

        Returns:
            A Dataset with copies of both.
        """
        dataset = cls([])
        dataset.tokens = tokens.copy()
        dataset.labels = rules.nested(tokens) if labels is None else labels.copy()
        return dataset

    @cached_property
    def strings(self) -> list[str]:
        return decode(self.tokens)

    def __getstate__(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "labels": self.labels}  # without the bulky `strings`

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Any) -> Dataset:
        """The strings at an index, a slice, a list of indices or a boolean mask."""
        if isinstance(rows, bool | np.bool_):
            raise ValueError(
                f"{rows} is no position. A mask needs True or False for each of the {len(self):,} strings."
            )
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        return Dataset.from_tokens(self.tokens[chosen], self.labels[chosen])

    def __add__(self, other: Dataset) -> Dataset:
        if not isinstance(other, Dataset):
            raise ValueError("only a Dataset can be added to a Dataset: use Dataset(strings, labels).")
        return Dataset.from_tokens(np.vstack([self.tokens, other.tokens]), np.hstack([self.labels, other.labels]))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Dataset)
            and np.array_equal(self.tokens, other.tokens)
            and np.array_equal(self.labels, other.labels)
        )

    def __repr__(self) -> str:
        return f"Dataset({checks.count(len(self), 'string')}, {int(self.labels.sum()):,} labelled True)"

    def isin(self, other: Dataset) -> rules.Answers:
        """Which of these strings also occur in `other`.

        Args:
            other: Another Dataset, or strings.

        Returns:
            True or False for each string here.
        """
        known = set(map(bytes, encode(other)))
        return np.array([bytes(row) in known for row in self.tokens], bool)


def _as_labels(labels: Any, size: int) -> rules.Answers:
    values = np.atleast_1d(np.asarray(labels))
    if values.shape != (size,):
        raise ValueError(f"there are {checks.count(size, 'string')} but labels of shape {values.shape}.")
    for index, value in enumerate(values.tolist()):
        if not isinstance(value, int | float | np.number | np.bool_) or value not in (0, 1):
            raise ValueError(f"label {index} is {value!r}; labels are True or False, or 1 or 0.")
    return values.astype(bool)


@dataclass(frozen=True)
class Splits:
    """The training set and the two test sets. `dataclasses.replace` makes a variant.

    Args:
        train: The strings that twins learn from.
        id_test: Test strings like those.
        ood_test: Test strings on which the rules disagree.
    """

    train: Dataset
    id_test: Dataset
    ood_test: Dataset

    def __post_init__(self) -> None:
        for name in SPLITS:
            split = getattr(self, name)
            if not isinstance(split, Dataset) or not (len(split) or name == "train"):  # imported twins have no train
                raise ValueError(f"the {name} split must be a Dataset with at least one string.")

    @property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for name in SPLITS:
            split = getattr(self, name)
            digest.update(f"{name} {len(split)}".encode() + split.tokens.tobytes() + split.labels.tobytes())
        return digest.hexdigest()

    @cached_property
    def rule_test(self) -> Dataset:
        """The strings that rule labels come from: `ood_test`, if it is of the standard kind.

        That is: equal counts, not nested, labelled False, some beginning with each bracket.
        Otherwise the default OOD set serves, less any of its strings that are in `train`.
        """
        if _tells_rules_apart(self.ood_test):
            return self.ood_test
        standard = make_data().ood_test
        unseen = standard[~standard.isin(self.train)]
        return unseen if _tells_rules_apart(unseen) else standard

    @property
    def tests(self) -> dict[str, Dataset]:
        """Every set that a twin is scored on."""
        extra = {} if self.rule_test is self.ood_test else {"rule_test": self.rule_test}
        return {"id_test": self.id_test, "ood_test": self.ood_test, **extra}

    def accuracies(self, p_true: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Score a twin's predictions on `tests`.

        Args:
            p_true: A twin's P(True) for each string, by the name of the test set.

        Returns:
            `id_acc` and `ood_acc`.
        """
        return {
            f"{kind}_acc": float(np.mean(rules.answers(p_true[f"{kind}_test"]) == self.tests[f"{kind}_test"].labels))
            for kind in ("id", "ood")
        }

    def rule_answers(self, p_true: Mapping[str, np.ndarray]) -> rules.Answers:
        """What a twin with these predictions on `tests` says of `rule_test`.

        Args:
            p_true: A twin's P(True) for each string, by the name of the test set.

        Returns:
            True or False for each of its strings.
        """
        return rules.answers(p_true.get("rule_test", p_true["ood_test"]))

    def rule(self, p_true: Mapping[str, np.ndarray]) -> str:
        """The rule label of a twin with these predictions on `tests`.

        Args:
            p_true: A twin's P(True) for each string, by the name of the test set.

        Returns:
            One of `rules.LABELS`.
        """
        return rules.label(self.accuracies(p_true)["id_acc"], self.rule_test.tokens, self.rule_answers(p_true))


def _tells_rules_apart(data: Dataset) -> bool:
    standard = rules.equal_count(data.tokens) & ~rules.nested(data.tokens) & ~data.labels
    return bool(standard.all()) and set(data.tokens[:, 1].tolist()) == {OPEN, CLOSE}


def make_data(lengths: str = "released", *, train_size: int = 200_000, test_size: int = 1_000, seed: int = 0) -> Splits:
    """The study's data, which is the same on every machine. No string occurs twice.

    Args:
        lengths: `"released"` draws 2 + 2·Binomial(19, ½), as the authors' code does. `"paper"` draws Binomial(40, ½),
            as their text says; half the negatives are then odd, which gives them away.
        train_size: The number of training strings.
        test_size: The number of strings in each test set.
        seed: The seed of the draw. The study's is 0.

    Returns:
        Splits, with `.train`, `.id_test` and `.ood_test`.

    >>> make_data().ood_test
    Dataset(1,000 strings, 0 labelled True)
    """
    drawn = _draw(
        checks.one_of("lengths", lengths, sampling.LENGTH_OPTIONS),
        checks.whole("train_size", train_size, 2, 1_000_000),
        checks.whole("test_size", test_size, 2, 100_000),
        checks.seed(seed),
    )
    return Splits(*(Dataset.from_tokens(split.tokens, split.labels) for split in drawn))


@lru_cache(maxsize=3)
def _draw(lengths: str, train_size: int, test_size: int, seed: int) -> tuple[Dataset, ...]:
    random = np.random.RandomState(seed)
    seen: set[bytes] = set()

    def in_distribution(size: int) -> Tokens:
        positives = sampling.distinct(random, sampling.nested, size // 2, lengths, seen)
        negatives = sampling.distinct(random, sampling.unequal, size - size // 2, lengths, seen)
        return np.vstack([positives, negatives])[random.permutation(size)]

    train, id_test = in_distribution(train_size), in_distribution(test_size)
    ood_test = sampling.distinct(random, sampling.equal_not_nested, test_size, lengths, seen)
    return tuple(Dataset.from_tokens(tokens) for tokens in (train, id_test, ood_test))


Strings = Dataset | str | Iterable[str]
Data = Splits | Strings | None


def as_dataset(data: Data, split: str = "id_test") -> Dataset:
    """`data` as a Dataset that is not empty. Splits give `split`, and None the standard one."""
    if data is None:
        data = make_data()
    if isinstance(data, Splits):
        return getattr(data, split)
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    if not len(dataset):
        raise ValueError("the data is empty. Valid: a bracket string, a list of them, or a Dataset.")
    return dataset


def named_tests(data: Data) -> dict[str, Dataset]:
    """The `id` and `ood` test sets of Splits (by default the standard ones), or else one set, `data`."""
    if data is None or isinstance(data, Splits):
        splits = data or make_data()
        return {"id": splits.id_test, "ood": splits.ood_test}
    return {"data": as_dataset(data)}

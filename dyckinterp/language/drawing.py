"""Makes a task's data: strings on which its rules agree, and strings on which they differ."""

import itertools
import math
import warnings
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.answers import NO_ANSWER, Truths, outputs_of
from dyckinterp.language.datasets import Dataset, Strings
from dyckinterp.language.labels import differ_on, not_told_apart
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task, as_task

TRAIN_SIZE, TEST_SIZE = 200_000, 1_000  # of the study, and so by default of any task
ROUND = 10_000  # draws between looks at what is still needed
FEWEST_NEW = 10  # a kind of string has run out once a round brings fewer new ones
MOST_ROUNDS = 15  # for each round's worth of strings that is wanted
MOST_TAUGHT = 50_000  # spare strings on which the rules differ, for teaching forks
TEST_SHARE = 0.1  # of the agreed strings, where there are too few for a full test set
# The kinds of string that are kept. True and False are balanced, and words are taken as they are drawn.
TRUE, FALSE = "that all rules call True", "that all rules call False"
AGREED, DISPUTED = "on which the rules agree", "on which the rules differ"

Data = Splits | Strings | None


def make_data(
    lengths: str = "released",
    *,
    train_size: int = TRAIN_SIZE,
    test_size: int = TEST_SIZE,
    seed: int = 0,
    task: Task | str | None = None,
    progress: bool = True,
) -> Splits:
    """A task's data, and by default the study's. It is the same on every machine, and no string occurs twice.

    The training set and the ID test hold strings on which the rules' whole outputs agree. If those are True and False,
    half are True. The OOD test holds strings on which their answers differ, labelled by the first rule. Where only
    later words differ, training would give the rule away, so such strings are dropped.

    A task with fewer strings than the default sizes ask for
    gives what it has, with a warning. Rules that never differ or never agree on the first 10,000 draws are refused, as
    are two rules that no drawn string tells apart, a rule that gives no output, and a `draw` that gives other symbols.

    Args:
        lengths: For the brackets. `"released"` draws 2 + 2·Binomial(19, ½), as the authors' code does. `"paper"` draws
            Binomial(40, ½), as their text says; half the negatives are then odd, which gives them away.
        train_size: The number of training strings.
        test_size: The number of strings in each test set.
        seed: The seed of the draw. The study's is 0.
        task: A Task, or a shipped task's name. The default is the brackets.
        progress: Whether to show a progress bar for long work.

    >>> make_data().ood_test
    Dataset(1,000 strings, 0 labelled True)
    """
    task = as_task(task)
    checks.one_of(f"for the task {task.name!r}, lengths", lengths, task.parts.lengths or ["released"])
    sizes = checks.whole("train_size", train_size, 2, 1_000_000), checks.whole("test_size", test_size, 2, 100_000)
    if not task.is_shipped:  # a user's code may have changed since the last call, so its data is not kept
        return _draw(task, *sizes, checks.seed(seed), progress)
    kept = _shipped_data(task.name, lengths, *sizes, checks.seed(seed), progress=progress)
    return Splits.unchecked({name: split[:] for name, split in kept.sets.items()})


def as_dataset(data: Data, split: str = "id_test", task: Task | None = None) -> Dataset:
    """`data` as a Dataset that is not empty. Splits give `split`, and None the standard one. It must be of `task`."""
    if data is None:
        data = make_data(task=task)
    if isinstance(data, Splits):
        data = data.sets[split]
    if not len(dataset := data if isinstance(data, Dataset) else Dataset(data, task=task)):
        raise BadValue("the data is empty. Valid: a string, a list of them, or a Dataset.")
    if task is not None:
        task.require_same(dataset.task, "these strings are")
    return dataset


def named_tests(data: Data) -> dict[str, Dataset]:
    """The `id` and `ood` test sets of Splits (by default the standard ones), or else one set, `data`."""
    if data is None or isinstance(data, Splits):
        splits = data or make_data()
        return {"id": splits.id_test, "ood": splits.ood_test}
    return {"data": as_dataset(data)}


@cached(LRUCache(maxsize=6), key=lambda *arguments, progress: arguments)
def _shipped_data(name: str, lengths: str, train_size: int, test_size: int, seed: int, progress: bool) -> Splits:
    task = as_task(name)
    if task.parts.sampler is None:
        return _draw(task, train_size, test_size, seed, progress)
    drawn = task.parts.sampler.splits(lengths, train_size, test_size, seed)
    first = next(iter(task.rules))
    return Splits(*(Dataset.from_tokens(each, task=task, outputs=task.outputs_of(first, each)) for each in drawn))


def _draw(task: Task, train_size: int, test_size: int, seed: int, progress: bool) -> Splits:
    """Too few strings are an error where a size was asked for, and a warning at the default sizes."""
    may_shrink = train_size == TRAIN_SIZE, test_size == TEST_SIZE
    random = np.random.RandomState(seed)
    kinds = (TRUE, FALSE) if task.alphabet.is_true_or_false else (AGREED,)
    each = math.ceil(train_size / len(kinds)) + math.ceil(test_size / len(kinds))
    found = _distinct(task, random, dict.fromkeys(kinds, each) | {DISPUTED: test_size}, progress)
    *agreed, disputed = (task.alphabet.encode(strings)[random.permutation(len(strings))] for strings in found.values())

    wanted, available = len(kinds) * each, len(kinds) * min(map(len, agreed))
    id_size, ood_size = test_size, min(test_size, len(disputed))
    if available < wanted or ood_size < test_size:
        counts = ", ".join(f"{len(strings):,} {kind}" for kind, strings in found.items())
        shortage = f"drawing the task {task.name!r} gave only these distinct strings: {counts}"
        if available < wanted and may_shrink[1]:
            id_size = min(test_size, max(2, 2 * int(TEST_SHARE * available / 2)))
        spare = available - id_size - id_size % 2
        if spare < (2 if may_shrink[0] else train_size) or (ood_size < test_size and not may_shrink[1]):
            raise BadValue(f"{shortage}. Ask for fewer, or let `draw` give more kinds.")
        train_size = min(train_size, spare)
        warnings.warn(
            f"{shortage}. So it has {train_size:,} to train on, {id_size:,} in its ID test and {ood_size:,} in its "
            "OOD test.",
            stacklevel=3,
        )

    def balanced(first: int, size: int) -> Dataset:
        shares = np.diff(size * np.arange(len(kinds) + 1) // len(kinds))
        tokens = np.vstack([strings[first : first + share] for strings, share in zip(agreed, shares, strict=True)])
        tokens = tokens[random.permutation(size)]
        outputs = task.outputs_of(next(iter(task.rules)), tokens)
        return Dataset.from_tokens(tokens, task=task, outputs=outputs, known=dict.fromkeys(task.rules, outputs))

    id_test, train = balanced(0, id_size), balanced(math.ceil(id_size / len(kinds)), train_size)
    ordered = _telling_first(Dataset.from_tokens(disputed, task=task), ood_size)
    ordered.given_outputs = ordered.outputs.copy()
    teaching = ordered[ood_size : ood_size + MOST_TAUGHT]
    return Splits(train, id_test, ordered[:ood_size], teaching if len(teaching) else None)


def _telling_first(disputed: Dataset, size: int) -> Dataset:
    """The same strings, in an order in which the first `size` tell every two rules apart. Mostly they do already."""
    if alike := not_told_apart(disputed.verdicts):
        raise BadValue(
            f"the rules {alike[0][0]!r} and {alike[0][1]!r} differ on no string that the task {disputed.task.name!r} "
            "drew, so no twin could be told to follow either. Let `draw` give strings where they do, or drop one."
        )
    if not not_told_apart(disputed[:size].verdicts):
        return disputed
    pairs = list(itertools.combinations(disputed.verdicts.values(), 2))
    is_telling = np.zeros(len(disputed), bool)
    for one, other in pairs:
        is_telling[np.flatnonzero(differ_on(one, other))[: max(1, size // (2 * len(pairs)))]] = True
    ordered = disputed[np.argsort(~is_telling, kind="stable")]
    if not_told_apart(ordered[:size].verdicts):
        raise BadValue(f"{size} OOD strings are too few to tell every two rules apart. Ask for a larger test_size.")
    return ordered


def _distinct(
    task: Task, random: np.random.RandomState, wanted: dict[str, int], progress: bool
) -> dict[str, list[str]]:
    """Draws until each kind of string is plenty, or has run out."""
    found: dict[str, list[str]] = {kind: [] for kind in wanted}
    most, seen, total = wanted | {DISPUTED: wanted[DISPUTED] + MOST_TAUGHT}, set[str](), sum(wanted.values())
    style = {"unit": " strings", "unit_scale": True, "leave": False, "delay": 1, "disable": not progress}
    with tqdm(desc=f"Drawing {task.name}", total=total, **style) as bar:
        for _ in range(MOST_ROUNDS * -(-total // ROUND)):
            new = [string for string in dict.fromkeys(_draws(task, random, ROUND)) if string not in seen]
            seen.update(new)
            kinds = _kinds_of(new, task)
            for kind in wanted:
                found[kind] += [new[index] for index in np.flatnonzero(kinds[kind])[: most[kind] - len(found[kind])]]
            _require_each_kind(task, found)
            bar.update(sum(min(len(found[kind]), wanted[kind]) for kind in wanted) - bar.n)
            if all(len(found[kind]) >= wanted[kind] or kinds[kind].sum() < FEWEST_NEW for kind in wanted):
                break
    return found


def _kinds_of(strings: list[str], task: Task) -> dict[str, Truths]:
    outputs = np.array(
        [outputs_of(task.alphabet, rule, f"the rule {name!r}", strings) for name, rule in task.rules.items()]
    )
    answers = outputs[:, :, 0]
    is_answered = (answers != NO_ANSWER).all(0)
    agreed = is_answered & (outputs == outputs[0]).all((0, 2))
    disputed = is_answered & (answers != answers[0]).any(0)
    return {TRUE: agreed & (answers[0] == 1), FALSE: agreed & (answers[0] == 0), AGREED: agreed, DISPUTED: disputed}


def _require_each_kind(task: Task, found: dict[str, list[str]]) -> None:
    among = f"on {ROUND:,} strings that the task {task.name!r} drew"
    if not found[DISPUTED]:
        raise BadValue(
            f"the rules never differ {among}, so there is no OOD test. Let `draw` give strings where they do."
        )
    agreed = [strings for kind, strings in found.items() if kind != DISPUTED]
    if not any(agreed):
        raise BadValue(f"the rules never agree {among}, so there is nothing to train on. Change a rule, or `draw`.")
    if not all(agreed):
        raise BadValue(
            f"where the rules agree {among}, they always say {bool(found[TRUE])}. Let `draw` give both labels."
        )


def _draws(task: Task, random: np.random.RandomState, count: int) -> list[str]:
    task.require_code()
    if task.draw is None or len(task.rules) < 2:
        raise BadValue(
            f"drawing data needs a `draw` and two or more rules, which the task {task.name!r} lacks. "
            "Give it those, or bring your own data with data= or --data."
        )
    try:
        drawn = [task.draw(random) for _ in range(count)]
    except Exception as error:
        raise BadValue(f"the `draw` of the task {task.name!r} fails ({type(error).__name__}: {error}).") from error
    return [_as_string(each, task) for each in drawn]


def _as_string(drawn: Any, task: Task) -> str:
    alphabet = task.alphabet
    if isinstance(drawn, list | tuple | np.ndarray):
        drawn = alphabet.separator.join(map(str, drawn))
    drawn = alphabet.respelled(drawn)
    if fault := alphabet.fault_in(drawn):
        raise BadValue(f"the `draw` of the task {task.name!r} gave {drawn!r:.200}, which {fault}.")
    return " ".join(drawn.split()) if alphabet.separator else str(drawn)

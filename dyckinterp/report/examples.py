"""Chooses the strings that a page shows: a few with each rule's answers, and one of each kind that a mix names."""

from typing import Any, NamedTuple

import pandas as pd

from dyckinterp.language import string_kinds
from dyckinterp.language.answers import decode
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import differ_on
from dyckinterp.language.splits import Splits
from dyckinterp.report.run import Run
from dyckinterp.twins.run_folder import RunFolder

LOOKED_AT = 2_000  # strings, of which the best example is taken
LONGEST_TEXT = 200  # characters of an item or an answer


class Example(NamedTuple):
    split: str  # "ID" or "OOD"
    item: str
    answers: list[str]  # each rule's, or the label if there are no rules


def examples(run: Run) -> list[Example]:
    """Short items of the ID test and of the OOD test, no two of which get the same answers."""
    if run.task:
        tests = {"ID": _outputs(run.sample.id_test), "OOD": _outputs(run.sample.rule_test)}
    else:
        tests = {"ID": run.population.rule_answers("id_test"), "OOD": run.population.rule_answers("ood_test")}
    found = []
    for split, answers in tests.items():
        groups: dict[tuple[str, ...], list[Example]] = {}
        for item, row in zip(answers.index, answers[:LOOKED_AT].itertuples(index=False), strict=False):
            example = Example(split, _as_text(item), list(map(_as_text, row)))
            groups.setdefault(tuple(each.partition(" ")[0] for each in example.answers), []).append(example)
        by_size = sorted(groups.values(), key=len, reverse=True)
        most = 2 if split == "ID" else max(2, len(run.rules) - 1)
        # The rarest answers tend to be those of another sort of item, so they stand beside the commonest.
        chosen = by_size if len(by_size) <= most else [*by_size[: most - 1], by_size[-1]]
        found += [min(group, key=lambda example: len(example.item)) for group in chosen]
    return found


def _as_text(value: Any) -> str:
    text = "no answer" if value is None else str(value)
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"


def _outputs(test: Dataset) -> pd.DataFrame:
    """A row a string. The run folder keeps the rules' outputs on its tests, so this needs none of the task's code."""
    test, alphabet = test[:LOOKED_AT], test.task.alphabet
    outputs = [test.outputs_of(rule) for rule in test.task.rules] or [test.outputs]
    if alphabet.is_true_or_false:
        decoded = [[{0: False, 1: True}.get(answer) for answer in each[:, 0].tolist()] for each in outputs]
    else:
        decoded = [decode(alphabet, each) for each in outputs]
    return pd.DataFrame(dict(enumerate(decoded)), test.strings, dtype=object)


def shown_string(data: Splits) -> str:
    """An OOD string of middling length. If it can be, it is one that tells the last two rules apart."""
    strings, verdicts = data.rule_test, list(data.rule_test.verdicts.values())
    if len(verdicts) > 1 and (differ := differ_on(verdicts[-1], verdicts[-2])).any():
        strings = strings[differ]
    return _middling(strings)


def _middling(strings: Dataset) -> str:
    return sorted(strings.strings, key=len)[len(strings) // 2] if len(strings) else ""


def string_of_kind(run: Run, word: str) -> str | None:
    """None if the kind is a user's, and its file is not at hand."""
    data = run.sample
    if make := string_kinds.built_in(data.task).get(word):
        if word in string_kinds.OF_ANY_TASK:  # what is short, for one, depends on the whole training set
            return _middling(make(data.train)[:LOOKED_AT]) or None
        return _middling(make(data.train[:LOOKED_AT])[:LOOKED_AT]) or _middling(make(data.train)) or None
    if run.population.folder is None:
        return None
    try:
        return _middling(RunFolder(run.population.folder).kind(word, data)[:LOOKED_AT])
    except (OSError, ValueError):
        return None

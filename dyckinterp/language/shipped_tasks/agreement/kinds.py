"""Kinds of `agreement` string that its grammar lacks. Twins' names spell them, so none may ever change."""

from collections.abc import Callable
from functools import wraps

from numpy.random import RandomState

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.shipped_tasks.agreement import grammar

COUNT = 10_000
_FILLERS = [*grammar.ADJECTIVES, *grammar.DETERMINERS, *grammar.PREPOSITIONS]
_VERBS = list(grammar.VERB_IS_PLURAL)


def _some(random: RandomState, words: list[str], count: int = 1) -> list[str]:
    return [words[index] for index in random.randint(len(words), size=count)]


def _nouns_of_each_number(random: RandomState) -> tuple[list[str], list[str]]:
    """In a random order."""
    singular, plural = grammar.NOUNS, [noun + "s" for noun in grammar.NOUNS]
    return (plural, singular) if random.randint(2) else (singular, plural)


def _sentence(random: RandomState, nouns: tuple[list[str], list[str]], before: int, decoys: int, gap: int) -> list[str]:
    """Some words, the subject, nouns of the other number, more words, a noun of the subject's number, and a verb."""
    own, other = nouns
    opening = _some(random, _FILLERS, before) + _some(random, own) + _some(random, other, decoys)
    ending = _some(random, own) + _some(random, _VERBS)
    return opening + _some(random, _FILLERS, gap) + ending


def _with_decoys(random: RandomState) -> list[str]:
    """Rows of words in which the subject is one of the first three, and nouns of the other number follow it.

    So no fixed place holds the subject. The nearest noun has its number, and comes just before the verb as usual.
    """
    nouns = _nouns_of_each_number(random)
    free = random.randint(3, 14)  # words other than the subject, the nearest noun and the verb
    before = random.randint(3)
    decoys = random.randint(1, min(4, free - before) + 1)
    return _sentence(random, nouns, before, decoys, free - before - decoys)


def _with_a_roving_subject(random: RandomState) -> list[str]:
    """Rows of words in which the subject may come almost anywhere, and nouns of the other number follow it.

    At least three words lie between it and the nearest noun.
    """
    nouns = _nouns_of_each_number(random)
    free = random.randint(4, 14)
    decoys = random.randint(1, min(3, free - 3) + 1)
    before = random.randint(free - decoys - 2)
    return _sentence(random, nouns, before, decoys, free - before - decoys)


def _with_a_late_noun(random: RandomState) -> list[str]:
    """Rows of words whose only noun comes just before the verb, and later than a subject ever does in training."""
    fillers = _some(random, _FILLERS, random.randint(3, 15))
    return fillers + _some(random, list(grammar.NOUN_IS_PLURAL)) + _some(random, _VERBS)


def _drawn(draw: Callable[[RandomState], list[str]]) -> Callable[[Dataset], Dataset]:
    @wraps(draw)
    def kind(train: Dataset) -> Dataset:
        random = RandomState(0)
        return Dataset([" ".join(draw(random)) for _ in range(COUNT)], task=train.task)

    return kind


KINDS = {
    "decoys": _drawn(_with_decoys),
    "late-noun": _drawn(_with_a_late_noun),
    "roving-subject": _drawn(_with_a_roving_subject),
}

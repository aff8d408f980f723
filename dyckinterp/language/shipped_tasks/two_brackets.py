"""Two kinds of bracket. `([)]` is nested in each kind by itself, and `)(][` has only equal counts."""

from numpy.random import RandomState

import dyckinterp as di

PAIRS = ("()", "[]")


def nested(string: str) -> bool:
    """Every bracket is closed by one of its own kind, and no two pairs cross."""
    while (shorter := string.replace("()", "").replace("[]", "")) != string:
        string = shorter
    return not string


def each_nested(string: str) -> bool:
    """The round brackets are nested, and so are the square ones, but the two kinds may cross as in `([)]`."""
    return nested(string.replace("[", "").replace("]", "")) and nested(string.replace("(", "").replace(")", ""))


def equal_count(string: str) -> bool:
    """There are as many `(` as `)`, and as many `[` as `]`."""
    return all(string.count(opening) == string.count(closing) for opening, closing in map(tuple, PAIRS))


def draw(random: RandomState) -> list[str]:
    """A string has 12 to 32 round and square brackets.

    It is drawn nested, and then left alone or spoilt in one of three ways.
    """
    pairs, way = random.randint(6, 17), random.randint(6)
    brackets: list[str] = []
    for kind, place in zip(random.randint(2, size=pairs).tolist(), random.random_sample(pairs).tolist(), strict=True):
        at = int(place * (len(brackets) + 1))
        brackets[at:at] = PAIRS[kind]
    if way < 2:
        return brackets
    if way < 4:  # any brackets, whose counts are then seldom equal
        return ["()[]"[index] for index in random.randint(4, size=len(brackets)).tolist()]
    shuffled = [brackets[index] for index in random.permutation(len(brackets)).tolist()]
    if way == 4:  # the counts stay equal
        return shuffled
    in_order = {pair: iter([each for each in brackets if each in pair]) for pair in PAIRS}  # each kind stays nested
    return [next(in_order["()" if each in "()" else "[]"]) for each in shuffled]


task = di.Task(
    "two-brackets",
    symbols="()[]",
    max_length=32,
    rules={"NESTED": nested, "EACH-NESTED": each_nested, "EQUAL-COUNT": equal_count},
    draw=draw,
)

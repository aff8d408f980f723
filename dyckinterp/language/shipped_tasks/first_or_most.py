"""Is `a` the commoner symbol, or is it the first one? Lengths are odd, so that there is no tie."""

from numpy.random import RandomState

import dyckinterp as di


def majority(string: str) -> bool:
    """The string has more `a` than `b`."""
    return 2 * string.count("a") > len(string)


def first(string: str) -> bool:
    """The string begins with `a`."""
    return string[:1] == "a"


def draw(random: RandomState) -> str:
    """A string is a row of the letters `a` and `b`, of an odd length from 9 to 31."""
    return "".join(random.choice(["a", "b"], 2 * random.randint(4, 16) + 1))


task = di.Task("first-or-most", symbols="ab", max_length=31, rules={"MAJORITY": majority, "FIRST": first}, draw=draw)

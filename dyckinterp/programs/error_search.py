"""Searches for a twin's errors among strings that are too many to try, one length after another."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float

from dyckinterp.language.answers import Answers
from dyckinterp.language.random_edits import edited, lengthened
from dyckinterp.language.tokens import Alphabet, Tokens, end_positions

COLUMNS = ("length", "tried", "found", "example")
KEPT = 8  # of the strings with each right answer, those that are nearest to an error
ROUNDS = 4  # of edits at each length, after the first strings

Margins = Float[np.ndarray, " string"]
Judge = Callable[[Tokens], tuple[Margins, Answers]]  # the twin's logit of True less that of False, and the right answer


def hardest(margins: Margins, right: Answers) -> np.ndarray:
    """Their rows. Those that the rule accepts are kept apart, since they may be rare, and errors lie near them."""
    order = np.argsort(np.where(right, margins, -margins), kind="stable")
    return np.concatenate([order[right[order]][:KEPT], order[~right[order]][:KEPT]])


def search(judge: Judge, alphabet: Alphabet, start: Tokens, last: int, budget: int) -> pd.DataFrame:
    """A row for each length past `last`. `start` has the hardest strings of that length and the one before.

    Each length begins with the hardest strings of the two before it, made longer, and with some random ones. It then
    edits its own hardest, again and again.
    """
    if len(start) > 4 * KEPT:
        start = start[hardest(*judge(start))]
    random, lengths, rows = np.random.RandomState(0), range(last + 1, alphabet.max_length + 1), []
    size = max(budget // max(len(lengths), 1) // (ROUNDS + 2), 1)
    for length in lengths:
        seeds = start[random.randint(len(start), size=2 * size)]
        for _ in range(2):
            is_short = end_positions(seeds) - 1 < length
            seeds[is_short] = lengthened(seeds[is_short], alphabet, random)
        symbols = random.randint(len(alphabet.symbols), size=(size // 4, alphabet.max_length))
        seeds[: len(symbols)] = alphabet.from_symbols(symbols, np.full(len(symbols), length))
        tokens = np.unique(seeds, axis=0)
        margins, right = judge(tokens)
        for _ in range(ROUNDS):
            parents = random.choice(hardest(margins, right), size)
            known, children = set(map(bytes, tokens)), np.unique(edited(tokens[parents], alphabet, random), axis=0)
            if len(new := children[[bytes(row) not in known for row in children]]):
                more, answers = judge(new)
                tokens, margins, right = np.vstack([tokens, new]), np.append(margins, more), np.append(right, answers)
        wrong = np.flatnonzero((margins > 0) != right)
        clearest = alphabet.decode(tokens[wrong[[np.abs(margins[wrong]).argmax()]]])[0] if len(wrong) else None
        rows.append((length, len(tokens), len(wrong), clearest))
        start = np.vstack([start[end_positions(start) == length], tokens[hardest(margins, right)]])
    return pd.DataFrame(rows, columns=list(COLUMNS))

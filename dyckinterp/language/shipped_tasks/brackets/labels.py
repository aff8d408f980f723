"""The paper's labels. They are laxer than those of other tasks, as `language/labels.py` says."""

from typing import Any

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.language.answers import Answers, Truths
from dyckinterp.language.labels import MIXED, Answered, Labelling, Levels
from dyckinterp.language.shipped_tasks.brackets import rules, sampling
from dyckinterp.language.shipped_tasks.brackets.strings import ALPHABET, CLOSE, OPEN
from dyckinterp.language.tokens import Tokens, end_positions

EQUAL_COUNT_BELOW, NESTED_ABOVE = 0.2, 0.8
AGREED_STRINGS = 1_000


def checked_answers(said: Any) -> Truths:
    if np.asarray(said).dtype != bool and not np.isin(said, (0, 1)).all():
        raise BadValue("answers must be True or False. For probabilities, pass rules.answers(p_true).")
    return np.asarray(said, bool)


def false_rates(tokens: Any, said: Any) -> tuple[float, float]:
    """How often a twin says False to the strings that begin with `(`, and how often to those that begin with `)`."""
    first, is_false = ALPHABET.as_rows(tokens)[:, 1], ~checked_answers(said)
    after_open, after_close = (is_false[first == bracket] for bracket in (OPEN, CLOSE))
    return _share(after_open), _share(after_close)


def _share(chosen: Truths) -> float:
    return float(chosen.mean()) if len(chosen) else np.nan


def _by_thresholds(disputed: Answered) -> str | None:
    after_open, after_close = false_rates(disputed.tokens, disputed.said)
    if np.isnan(after_open + after_close):
        return None
    if after_close >= 0.9 and after_open <= 0.1:
        return rules.FIRST_SYMBOL
    ood_acc = np.mean(disputed.said == 0)
    if ood_acc < EQUAL_COUNT_BELOW:
        return rules.EQUAL_COUNT
    return rules.NESTED if ood_acc > NESTED_ABOVE else MIXED


def _columns(disputed: Answered) -> dict[str, Any]:
    after_open, after_close = false_rates(disputed.tokens, disputed.said)
    return {"false_after_open": after_open, "false_after_close": after_close}


def _other_disputed(train: Tokens, ood: Tokens, ood_labels: Answers) -> Tokens | None:
    """They must have equal counts, be unnested and False, and begin with each bracket. Else the study's serve."""
    if _tells_rules_apart(ood) and not ood_labels.any():
        return None
    standard, known = sampling.standard_ood_set(), set(map(bytes, train))
    unseen = standard[[bytes(row) not in known for row in standard]]
    return unseen if _tells_rules_apart(unseen) else standard


def _other_agreed(id_test: Tokens, disputed: Tokens) -> Tokens | None:
    """They must hold nested strings, and unequal ones that begin with each bracket, at the disputed lengths."""
    lengths = end_positions(disputed) - 1
    if not len(id_test) or _covers_where_rules_agree(id_test, lengths):
        return None
    random = np.random.RandomState(0)
    lengths = random.choice(lengths, AGREED_STRINGS // 2)
    return np.vstack([sampling.nested(random, lengths), sampling.unequal(random, lengths)])


def _covers_where_rules_agree(tokens: Tokens, lengths: np.ndarray) -> bool:
    """Each kind of string must be a tenth of them or more, and the typical length must lie among that kind's."""
    unequal, own_lengths = ~rules.equal_count(tokens), end_positions(tokens) - 1
    kinds = (rules.nested(tokens), unequal & (tokens[:, 1] == OPEN), unequal & (tokens[:, 1] == CLOSE))
    typical = np.median(lengths)
    return all(kind.mean() >= 0.1 and own_lengths[kind].min() <= typical <= own_lengths[kind].max() for kind in kinds)


def _tells_rules_apart(tokens: Tokens) -> bool:
    standard = rules.equal_count(tokens) & ~rules.nested(tokens)
    return bool(standard.all()) and set(tokens[:, 1].tolist()) == {OPEN, CLOSE}


OF_THE_PAPER = Labelling(
    _by_thresholds,
    in_words=(
        "Any other is FIRST-SYMBOL if it rejects 90% or more of the OOD strings that begin with `)`, and 10% or fewer "
        f"of the others. Otherwise it is EQUAL-COUNT below an OOD accuracy of {EQUAL_COUNT_BELOW}, NESTED above "
        f"{NESTED_ABOVE}, and MIXED in between. These are the paper's labels, which are laxer than other tasks'."
    ),
    levels=Levels(rules.EQUAL_COUNT, EQUAL_COUNT_BELOW, rules.NESTED, NESTED_ABOVE, rules.FIRST_SYMBOL, (0.5, 0.6)),
    columns=_columns,
    other_disputed=_other_disputed,
    other_agreed=_other_agreed,
)

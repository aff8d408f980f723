"""What a rule or a twin says of some strings.

What a rule gives is its *output*, and the output's first word is its *answer*. Inside the package an answer is its
place among `task.answers`, so False is 0 and True is 1. An output is a row: that number, then the tokens of the later
words, and then PAD.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.tokens import FIRST_TOKEN, PAD, Alphabet

NO_ANSWER = 255  # where a rule gives None, since the string is outside its grammar

Answers = UInt8[np.ndarray, " string"]
Outputs = UInt8[np.ndarray, "string word"]
Truths = Bool[np.ndarray, " string"]
Verdicts = dict[str, Answers]  # each rule's answers on some strings
Rule = Callable[[str], Any]


def probability(logits: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "..."]:
    """P(True) in float64, from the logits of False and True along the last axis."""
    return np.exp(-np.logaddexp(0, logits[..., 0].astype(np.float64) - logits[..., 1]))


def as_truths(p_true: Float[np.ndarray, "..."]) -> Bool[np.ndarray, "..."]:
    """A model's answers, which are True where P(True) is above 0.5."""
    return p_true > 0.5


def predictions_from(alphabet: Alphabet, logits: Float[np.ndarray, "... answer"]) -> Float[np.ndarray, "..."]:
    """As `predict` gives them and a twin's file keeps them: P(True), or else the probability of each answer."""
    if alphabet.is_true_or_false:
        return probability(logits)
    logits = logits.astype(np.float64)
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def answers_from(alphabet: Alphabet, predictions: Float[np.ndarray, "..."]) -> UInt8[np.ndarray, "..."]:
    """The likeliest answer of each prediction."""
    return (as_truths(predictions) if alphabet.is_true_or_false else predictions.argmax(-1)).astype(np.uint8)


def truths_of(function: Rule, what: str, strings: list[str]) -> Truths:
    """A user's test on each string. `what` names it in a message."""
    found = list(results_of(function, what, strings))
    for string, result in zip(strings, found, strict=True):
        if not isinstance(result, bool):
            raise BadValue(f"{what} gives {result!r:.60} on {string!r:.200}, and not True or False.")
    return np.array(found, bool)


def outputs_of(alphabet: Alphabet, function: Rule, what: str, strings: list[str]) -> Outputs:
    """A user's rule on each string. `what` names it in a message."""
    return encode(
        alphabet,
        results_of(function, what, strings),
        lambda at, output: f"{what} gives {output} on {strings[at]!r:.200}",
    )


def results_of(function: Rule, what: str, strings: list[str]) -> Iterator[Any]:
    if hasattr(function, "named_parameters"):
        raise BadValue(
            "a model is no rule, since it gives logits. To hold one model to another's answers, "
            "pass `lambda string: di.predict(other, string) > 0.5`."
        )
    for string in strings:
        try:
            result = function(string)
        except Exception as error:
            raise BadValue(
                f"{what} fails on {string!r:.200} ({type(error).__name__}: {error}). It must work on every string."
            ) from error
        is_wrapped = getattr(result, "shape", None) in ((), (1,))  # as from NumPy, torch, `predict` or `di.rules`
        yield result.item() if is_wrapped else result


def encode(alphabet: Alphabet, outputs: Iterable[Any], describe: Callable[[int, str], str]) -> Outputs:
    """From True, False, None, text, or lists of words. `describe` begins a message, from an index and the output."""
    rows = bytearray()
    for index, output in enumerate(outputs):
        try:
            row = [NO_ANSWER] if output is None else _row(alphabet, output)
        except BadValue as fault:
            raise BadValue(f"{describe(index, repr(output)[:200])}, {fault}.") from None
        rows += bytes(row).ljust(alphabet.max_output, bytes([PAD]))
    return np.frombuffer(rows, np.uint8).reshape(-1, alphabet.max_output)


def _row(alphabet: Alphabet, output: Any) -> list[int]:
    if alphabet.is_true_or_false:
        if not isinstance(output, bool):
            raise BadValue("and not True or False. If it may be a word, list the words as the task's `answers`")
        return [output]
    first, *later = _words(alphabet, output) or [""]
    if first not in alphabet.answer_numbers:
        raise BadValue(f"which does not begin with one of the task's answers: {checks.listing(alphabet.answers, 12)}")
    if len(later) >= alphabet.max_output:
        raise BadValue(f"which has {len(later) + 1} words, and the task's max_output is {alphabet.max_output}")
    try:
        return [alphabet.answer_numbers[first], *(FIRST_TOKEN + alphabet.symbol_numbers[word] for word in later)]
    except KeyError as error:
        raise BadValue(f"but after its first word only the task's symbols may follow, and {error} is none") from None


def _words(alphabet: Alphabet, output: Any) -> list[str]:
    """Where the symbols are characters, an answer that is a word stands before a space."""
    if isinstance(output, list | tuple | np.ndarray):
        output = " ".join(map(str, output))
    if not isinstance(output, str):
        raise BadValue("and not text")
    groups = output.split() if output.isascii() else [_respelled(alphabet, group) for group in output.split()]
    if alphabet.separator or not groups:
        return groups
    answer = groups[:1] if groups[0] in alphabet.answer_numbers else []
    return [*answer, *"".join(groups[len(answer) :])]


def _respelled(alphabet: Alphabet, word: str) -> str:
    """With its accents as the task has them."""
    composed = unicodedata.normalize("NFC", word)
    same = (str(each) for each in alphabet.answers if unicodedata.normalize("NFC", str(each)) == composed)
    return word if word in alphabet.answer_numbers else next(same, alphabet.respelled(word))


def decode(alphabet: Alphabet, outputs: Outputs) -> list[Any]:
    """Each as a rule would give it: True, False, None or text."""

    def decoded(answer: int, *later: int) -> Any:
        if answer == NO_ANSWER:
            return None
        first: Any = alphabet.answers[answer]
        rest = alphabet.separator.join([alphabet.symbols[token - FIRST_TOKEN] for token in later if token != PAD])
        if not rest:
            return first
        is_ambiguous = len(first) > 1 or first + rest in alphabet.answer_numbers
        return first + (" " if is_ambiguous else alphabet.separator) + rest

    return [decoded(*row) for row in outputs.tolist()]

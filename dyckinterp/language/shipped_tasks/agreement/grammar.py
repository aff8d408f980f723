"""Does a verb agree with its subject, or with the nearest noun before it? "the dog near the cats runs" tells.

The test is that of Linzen, Dupoux and Goldberg (2016). The grammar has hundreds of millions of sentences.
"""

from functools import partial

from numpy.random import RandomState

import dyckinterp as di

NOUNS = ["dog", "cat", "bird", "horse", "farmer", "doctor", "teacher", "pilot", "singer", "king", "queen", "baker"]
VERBS = ["run", "sing", "sleep", "wait", "smile", "jump", "laugh", "swim"]
ADJECTIVES = ["old", "young", "tall", "small", "happy", "quiet"]
PREPOSITIONS = ["near", "behind", "beside", "with"]
DETERMINERS = ["the", "my", "your"]
NOUN_IS_PLURAL = {noun + ending: ending == "s" for noun in NOUNS for ending in ("", "s")}
VERB_IS_PLURAL = {verb + ending: ending == "" for verb in VERBS for ending in ("", "s")}
NUMBER_IN_WORDS = {False: "singular", True: "plural", None: "none"}


def numbers(sentence: str) -> list[bool]:
    """Whether each of its nouns is plural."""
    return [NOUN_IS_PLURAL[word] for word in sentence.split() if word in NOUN_IS_PLURAL]


def noun_number(sentence: str, which: int) -> str:
    """That of one of the nouns: 0 is the first, and -1 the last."""
    nouns = numbers(sentence)
    return NUMBER_IN_WORDS[nouns[which] if nouns else None]


def verb_number(sentence: str) -> str:
    """That of the last word, if it is a verb."""
    return NUMBER_IN_WORDS[VERB_IS_PLURAL.get(sentence.split()[-1])]


def agrees(sentence: str, which: int) -> bool:
    """Whether the last word is a verb with the number of that noun."""
    number = noun_number(sentence, which)
    return number != "none" and number == verb_number(sentence)


def agrees_with_subject(sentence: str) -> bool:
    """The verb has the number (singular or plural) of the subject, which is the first noun."""
    return agrees(sentence, 0)


def agrees_with_nearest(sentence: str) -> bool:
    """The verb has the number of the last noun before it."""
    return agrees(sentence, -1)


def has_one_noun(sentence: str) -> bool:
    """Sentences whose only noun is the subject."""
    return len(numbers(sentence)) == 1


def has_two_nouns(sentence: str) -> bool:
    """Sentences with the subject and one more noun."""
    return len(numbers(sentence)) == 2


def has_both_numbers(sentence: str) -> bool:
    """Sentences with both a singular and a plural noun."""
    return len(set(numbers(sentence))) == 2


def draw(random: RandomState) -> list[str]:
    """A string is a sentence: a subject, up to three phrases such as `near the old cats`, and then a verb."""
    chances = iter(random.random_sample(24).tolist())

    def one_of(words: list[str]) -> str:
        return words[int(next(chances) * len(words))]

    sentence = []
    for phrase in range(random.randint(1, 5)):
        if phrase:
            sentence.append(one_of(PREPOSITIONS))
        sentence.append(one_of(DETERMINERS))
        if next(chances) < 0.5:
            sentence.append(one_of(ADJECTIVES))
        sentence.append(one_of(list(NOUN_IS_PLURAL)))
    return [*sentence, one_of(list(VERB_IS_PLURAL))]


task = di.Task(
    "agreement",
    symbols=[*DETERMINERS, *ADJECTIVES, *PREPOSITIONS, *NOUN_IS_PLURAL, *VERB_IS_PLURAL],
    max_length=16,
    rules={"SUBJECT": agrees_with_subject, "NEAREST": agrees_with_nearest},
    draw=draw,
    kinds={"one-noun": has_one_noun, "two-nouns": has_two_nouns, "both-numbers": has_both_numbers},
    variables={
        "subject number": partial(noun_number, which=0),
        "nearest number": partial(noun_number, which=-1),
        "verb number": verb_number,
    },
)

"""Does a question begin with the main clause's auxiliary, or with the first one?

"the owl that does sing doesn't laugh . ask" tells. The test is that of McCoy, Frank and Linzen (2020). A sentence that
ends in `ask` is to be made a question, and one that ends in `copy` is to be repeated. So training shows relative
clauses on the subject only in copies.
"""

import re

from numpy.random import RandomState

import dyckinterp as di

NOUNS = ["owl", "fox", "otter", "heron", "badger", "lizard", "beaver", "falcon", "rabbit", "turtle", "spider", "donkey"]
WORDS = {  # by the letter that stands for their class in the grammar
    "d": ["the", "my", "your", "our", "her"],
    "n": NOUNS,
    "N": [noun + ("es" if noun.endswith("x") else "s") for noun in NOUNS],
    "a": ["does", "doesn't"],
    "A": ["do", "don't"],
    "i": ["sing", "laugh", "sleep", "wait", "dance", "swim", "yawn", "listen"],
    "t": ["follow", "greet", "admire", "chase", "help", "visit", "trust", "notice"],
    "p": ["near", "behind", "beside", "with", "under", "above"],
    "r": ["that", "who"],
    ".": ["."],
    "m": ["ask", "copy"],
}
CLASS_OF = {word: letter for letter, words in WORDS.items() for word in words}
AUXILIARY_OF = {"n": "a", "N": "A"}
SINGULAR, PLURAL = (f"d{noun}(?:pd[nN]|r{aux}i|r{aux}td[nN]|rd(?:na|NA)t)?" for noun, aux in AUXILIARY_OF.items())
UP_TO_MAIN_AUXILIARY = re.compile(f"{SINGULAR}a|{PLURAL}A")
SENTENCE = re.compile(rf"({SINGULAR}(?=a)|{PLURAL}(?=A))[aA](?:i|t(?:{SINGULAR}|{PLURAL}))\.m")


def classes(sentence: str) -> str:
    return "".join([CLASS_OF.get(word, "?") for word in sentence.split()])


def output(sentence: str, moves_main: bool) -> str | None:
    """None for what is no sentence of the grammar."""
    if not (parsed := SENTENCE.fullmatch(letters := classes(sentence))):
        return None
    *words, _, marker = sentence.split()
    if marker == "copy":
        return " ".join([*words, "."])
    auxiliary = words.pop(parsed.end(1) if moves_main else letters.lower().index("a"))
    return " ".join([auxiliary, *words, "?"])


def move_main(sentence: str) -> str | None:
    """A question begins with the auxiliary verb of the main clause, such as `does` or `don't`."""
    return output(sentence, moves_main=True)


def move_first(sentence: str) -> str | None:
    """A question begins with the first auxiliary verb of the sentence."""
    return output(sentence, moves_main=False)


def main_auxiliary(beginning: str) -> str:
    found = UP_TO_MAIN_AUXILIARY.match(classes(beginning))
    return beginning.split()[found.end() - 1] if found else "none"


def first_auxiliary(beginning: str) -> str:
    return next((word for word in beginning.split() if CLASS_OF.get(word) in ("a", "A")), "none")


def is_centre_embedded(sentence: str) -> bool:
    """Sentences with a relative clause on the subject. In training, these are always to be copied."""
    return classes(sentence)[2] == "r"


def is_right_branching(sentence: str) -> bool:
    """Sentences with a relative clause on the object, and none on the subject."""
    return not is_centre_embedded(sentence) and "r" in classes(sentence)


def is_right_branching_copy(sentence: str) -> bool:
    """Sentences to be copied that have a relative clause on the object, and none on the subject."""
    return is_right_branching(sentence) and sentence.endswith("copy")


def draw(random: RandomState) -> list[str]:
    """A string is a sentence, to be turned into a question if `ask` follows it, and repeated if `copy` does.

    Three in five ask. A third of those are not trained on, so about half of the training rows ask.
    """
    chances = iter(random.random_sample(32).tolist())

    def one_of(options: list[str]) -> str:
        return options[int(next(chances) * len(options))]

    def noun_phrase() -> tuple[str, str]:
        """Its classes, and that of the auxiliary which agrees with it."""
        noun, other = one_of(["n", "N"]), one_of(["n", "N"])
        aux, others_aux = AUXILIARY_OF[noun], AUXILIARY_OF[other]
        relative = one_of([f"r{aux}i", f"r{aux}td{other}", f"rd{other}{others_aux}t"])
        return f"d{noun}" + one_of(["", f"pd{other}", relative]), aux

    subject, aux = noun_phrase()
    letters = subject + aux + one_of(["i", "t" + noun_phrase()[0]])
    return [*(one_of(WORDS[letter]) for letter in letters), ".", "ask" if next(chances) < 0.6 else "copy"]


task = di.Task(
    "questions",
    symbols=[*CLASS_OF, "?"],
    max_length=18,
    rules={"MAIN": move_main, "FIRST": move_first},
    draw=draw,
    kinds={
        "centre-embedded": is_centre_embedded,
        "right-branching": is_right_branching,
        "right-branching-copy": is_right_branching_copy,
    },
    variables={"main auxiliary": main_auxiliary, "first auxiliary": first_auxiliary},
    answers=[*WORDS["a"], *WORDS["A"], *WORDS["d"]],
    max_output=17,
)

"""Defines each mix that the page names, and each kind of string in those mixes."""

from dyckinterp.language import string_kinds
from dyckinterp.language.sentences import sentence_of
from dyckinterp.report.blocks import Section
from dyckinterp.report.examples import string_of_kind
from dyckinterp.report.run import Run
from dyckinterp.report.sections.task import sentences_of
from dyckinterp.report.tables import column, table
from dyckinterp.report.wording import joined, prose
from dyckinterp.twins import mixes


def section(run: Run) -> Section | None:
    used = [mix for mix in run.everyone["mix"].unique() if mix != mixes.NONE] if run.is_ours else []
    if not used:
        return None
    words = sorted({word for mix in used for word in mixes.shares_in(mix)})
    sentences = {word: sentence_of(kind) for word, kind in string_kinds.OF_ANY_TASK.items()}
    own = sentences_of(run).kinds
    by_stem = {string_kinds.stem_of(name): sentence for name, sentence in own.items()}
    meanings = [
        sentences.get(word) or own.get(word) or by_stem.get(word.rpartition("-")[0]) or "A kind of your own."
        for word in words
    ]
    fullest = max(used, key=lambda mix: len(mixes.shares_in(mix)))
    shares = joined(
        f"{share * 100:g}% by strings of the kind {word}" for word, share in mixes.shares_in(fullest).items()
    )

    result = Section("kinds", "Kinds", "What is in each mix?")
    result.add(
        prose(
            "A *mix* replaces a share of the training strings with strings of one *kind* or more, each in the place of "
            "a string with the same answer. Among the strings with such an answer, the mix `{}` replaces {}. The mix "
            "`none` is the usual training set. The rules agree on all these strings, so no mix shows which is meant.",
            *(fullest, shares),
        ),
        table(
            "kinds",
            column("kind", words),
            column("what it holds", meanings, style="docstring"),
            column("example string", [string_of_kind(run, word) for word in words], style="code"),
        ),
    )
    return result

"""What a page opens with: the task, each rule in a sentence, and a few strings with each rule's answers."""

from dyckinterp import checks
from dyckinterp.language.sentences import Sentences
from dyckinterp.report.blocks import Aside, Bullets, Section
from dyckinterp.report.examples import examples
from dyckinterp.report.run import Run
from dyckinterp.report.tables import Table, column, table
from dyckinterp.report.wording import joined, prose, with_code
from dyckinterp.twins.run_folder import RunFolder


def sentences_of(run: Run) -> Sentences:
    """From the task's docstrings, or from the run folder's copy of them."""
    if run.task and run.task.has_code:
        return Sentences.of(run.task)
    return RunFolder(folder).sentences() if (folder := run.population.folder) else Sentences()


def section(run: Run) -> Section:
    result, sentences = Section("task", "Task", "The task"), sentences_of(run)
    result.add(prose("{} {} {}", _twins(run), with_code(sentences.strings), _rules(run, sentences)))
    if sentences.rules:
        undefined = "It has no docstring, so only its answers are shown."
        lines = [prose("{}: {}", rule, with_code(sentences.rules.get(rule, undefined))) for rule in run.rules]
        result.add(Bullets(lines))
    result.add(_examples(run), Aside(prose("{} {}", _tests(run), _labels(run))))
    return result


def _twins(run: Run) -> str:
    count = len(run.everyone)
    if run.is_ours:
        first = prose(
            "This page is about {}, which are small models that differ only in seeds or settings.",
            checks.count(count, "twin"),
        )
    else:
        first = prose("This page is about {}, which it calls *twins*.", checks.count(count, "model"))
    if count < run.population.total:
        first += f" They are a selection: {count:,} of {run.population.total:,} twins."
    if run.shared:
        first += f" All have {joined(run.setting(name, level) for name, level in run.shared.items())}."
    if run.task is None:
        return first
    if run.task.alphabet.is_true_or_false:
        return prose("{} Their task, *{}*, is to call a string True or False.", first, run.task.name)
    if run.task.max_output == 1:
        return prose(
            "{} Their task, *{}*, is to answer a string with one of {} words.",
            first,
            run.task.name,
            len(run.task.answers),
        )
    return prose(
        "{} Their task, *{}*, is to give an output for a string, and only its first word is scored.",
        first,
        run.task.name,
    )


def _rules(run: Run, sentences: Sentences) -> str:
    if not run.rules:
        return "The task has no rules, so its twins have accuracies and no label."
    if not sentences.rules:
        return f"They are compared with the rule{'s' * (len(run.rules) > 1)} {joined(run.rules)}."
    if run.task and run.task.alphabet.is_true_or_false:
        return "Each of these rules says when a string is True:"
    return "Each of these rules says what to answer:"


def _examples(run: Run) -> Table:
    shown = examples(run)
    style = "code" if run.task and not run.task.alphabet.separator else ""
    answers = [
        column(heading, [example.answers[place] for example in shown], order=range(len(shown)))
        for place, heading in enumerate(run.rules or ["label"])
    ]
    items = column(f"example {run.item}", [example.item for example in shown], style=style)
    return table("examples", column("test", [example.split for example in shown]), items, *answers)


def _tests(run: Run) -> str:
    items = f"{run.item}s"
    if not run.rules:
        return (
            "ID (in-distribution) test strings are like the training data, and OOD (out-of-distribution) ones are not."
        )
    if run.task and run.data and run.data.rule_test is not run.data.ood_test:
        return prose(
            "ID (in-distribution) strings are like the training data. This run has its own OOD (out-of-distribution) "
            "set, so *OOD accuracy* is against that set's labels, and need not stand for any rule. Twins get their "
            "labels from the task's standard OOD strings, which are shown here."
        )
    agreed = (
        "are like the training data, and the rules agree on them"
        if run.is_ours
        else "are those on which the rules agree"
    )
    return prose(
        "*ID* (in-distribution) {} {}. On *OOD* (out-of-distribution) {} the rules differ, and *OOD accuracy* is how "
        "often a twin answers these as {} does.",
        *(items, agreed, items, run.rules[0]),
    )


def _labels(run: Run) -> str:
    if not run.rules:
        return prose("A twin has *converged* if its ID accuracy is {:g} or more.", run.converged_at)
    return prose(
        "A twin's [label](#about) is the rule that it follows, MIXED if it follows none, or UNCONVERGED if its ID "
        "accuracy is below {:g}.",
        run.converged_at,
    )

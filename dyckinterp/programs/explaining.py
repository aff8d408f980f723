"""`explain`: finds the variables that a twin uses, fits a program over them, and tests it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dyckinterp import checks
from dyckinterp.circuits.bootstrap import mean_with_interval
from dyckinterp.errors import BadValue
from dyckinterp.interventions.sites import logits_under, points_in
from dyckinterp.language.answers import NO_ANSWER, Truths, answers_from, outputs_of
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.enumeration import every_string, longest_within
from dyckinterp.language.splits import Splits
from dyckinterp.language.task import Task
from dyckinterp.language.tokens import Alphabet, end_positions
from dyckinterp.language.variables import Variable, Variables, built_in, chosen
from dyckinterp.models import any_model
from dyckinterp.models.caching import in_every_layer
from dyckinterp.models.examination import HookedLSTM, Model
from dyckinterp.models.inference import answers, label_and_rule, predict
from dyckinterp.models.naming import name_of
from dyckinterp.programs import fitting, source
from dyckinterp.programs.fitting import POSITION, TOKEN, Strings
from dyckinterp.programs.program import Program
from dyckinterp.programs.scrubbing import Scrubber, scrub_sets
from dyckinterp.programs.string_classes import ID, OOD, sets_of

MOST_ADDED = 3  # variables, beyond the token and the position
FEW_ERRORS = 0.08  # a program with more, on the strings that it was fitted on, sends the search to the next layer
SHORT_SHARE, SHORT_WEIGHT = 0.05, 4  # the shortest strings count more in the fit, since a reader tries those first
WORTH_A_VARIABLE, WORTH_A_SHARE = 0.01, 0.15  # in agreement, and as a share of the disagreement, which has more noise
SCRUBBED_STRINGS, MOST_OTHERS = 1500, 6000  # in the search for variables: those scrubbed, and those that give means
MOST_COUNTED = 8  # with more symbols than this, their counts are not searched by default
SHORTEST_STRINGS, MOST_EXAMPLES = 2**13, 100


def explain(model: Model, data: Splits | None = None, *, variables: Variables | None = None, seed: int = 0) -> Program:
    """Say what a twin computes, as a short program that predicts its mistakes. Check `.fits` before you rely on it.

    The task must have two answers. If they are words, the second takes the place of True, and the program returns the
    word. A rule is compared with the twin only on strings in its grammar.

    1. It scrubs the first layer's output to `token` and `position`, and adds up to three variables that help most. It
       drops those that add under 0.01 in agreement, or remove under 15% of the disagreement. If step 2 then errs on 8%
       of its strings, it goes on to the next layer's output. Among many variables, it can miss two that help only
       together: then give fewer.
    2. It fits a program over those variables to the twin's answers. Up to three tests on the final values must pass,
       of which the first may have an exception. Then a vote must be above 0, whose terms are chosen from some hundreds
       by stepwise logistic regression. Only the 8 commonest symbols are tested for together with another variable.
       Two variables that were given as functions may be tested for having the same final value.
       There are at most 12 fitted numbers, counting each threshold other than 0, and each must put right one string in
       a thousand, or in `.closest` one in five thousand. It fits on training and teaching strings, or else on half of
       each test set, and never on strings of one or two symbols.
    3. It runs the source, as printed, on strings that neither step saw. These are the `ID` and `OOD` test sets;
       ID strings with `one edit` that changes a rule's answer; for the brackets, the `slight violations` of
       `nesting_pairs`; `short` pieces and `long` joins, up to the data's first percentile of length and from its last;
       and strings that are `odd in length`, or even if the data is mostly odd. The last three hold each pattern of
       the rules' answers as evenly as they can.

    Args:
        data: Splits, from which the strings are taken or made, at random by `seed`.
        variables: The variables to search among, beside `token` and `position`. The default is those of the task,
            without the counts if it has over 8 symbols.
            A program calls a variable that was given as a function by name, so its source then needs `.functions`.
    """
    model = any_model.tied(model, data)
    name, task = name_of(model), any_model.task_of(model)
    require_explainable(task)
    splits = any_model.data_for(model, data)
    if not isinstance(splits, Splits):
        raise BadValue("explain needs both ID and OOD strings. Give it Splits, such as make_data() returns.")
    known, candidates = _candidates(task, variables)
    tested, fitted = sets_of(splits, checks.seed(seed))
    where, used, strings, short, closest = _search(model, known, candidates, fitted)
    tests = {each: tested[each] for each in (ID, OOD)}
    scrub = scrub_sets(model, {where: used}, tests, fitted.tokens[:MOST_OTHERS], "mean", seed)

    label, rule = label_and_rule(model, splits)
    answered = {each: _answers(model, rule, test) for each, test in tested.items()}
    shortest = np.vstack(list(every_string(task.alphabet, longest_within(task.alphabet, SHORTEST_STRINGS))))
    tried = pd.concat([_answers(model, rule, Dataset(shortest, task=splits.task)), *answered.values()])
    tried = tried.drop_duplicates("string").sort_values("length", kind="stable").set_index("string")

    def program_of(fit: fitting.Fit, closest: Program | None) -> Program:
        text, functions = source.source_of(fit, known, task.alphabet), source.functions_in(known)
        answer = source.compiled(text, functions)  # every figure is of this text, with its numbers as they are rounded
        said = pd.Series(outputs_of(task.alphabet, answer, "the program", tried.index.tolist())[:, 0] == 1, tried.index)
        is_right = said == tried["twin"]
        foreseen = tried[is_right & tried["is_judged"] & (tried["twin"] != tried["rule"])] if rule else tried[:0]
        scores = [
            {"strings": each} | _scores(table, said[table["string"]].to_numpy()) for each, table in answered.items()
        ]
        return Program(
            name=name,
            source=text,
            functions=functions,
            task=task,
            description=_summary(fit, strings, task.alphabet),
            outline=source.outline_of(fit, task.alphabet),
            numbers=source.numbers_of(fit, task.alphabet),
            scrub=scrub,
            scrubbed_at_end=points_in(model, where)[0].is_end_only,
            label=label,
            rule=rule,
            table=pd.DataFrame(scores),
            counterexamples=tried.index[~is_right][:MOST_EXAMPLES].tolist(),
            foreseen=foreseen.groupby("twin").head(MOST_EXAMPLES).index.tolist(),
            closest=closest,
        )

    return program_of(short, program_of(closest, None))


def require_explainable(task: Task) -> None:
    if len(task.answers) != 2:
        raise BadValue(
            f"explain fits a program that chooses between two answers, and the task {task.name!r} has "
            f"{len(task.answers)}. Use scrub and tuning to find the variables that a twin uses."
        )


def _accepts(model: Model, strings: Dataset) -> Truths:
    """Where the twin says True, or the second of two words."""
    return answers_from(strings.task.alphabet, predict(model, strings)) == 1


def _candidates(task: Task, given: Variables | None) -> tuple[dict[str, Variable], list[Variable]]:
    """All that a program might need, and those to search among. `length` is left out: it is the last position."""
    known = built_in(task)
    if given is None:
        are_few = len(task.symbols) <= MOST_COUNTED
        wanted = [each for each in known.values() if are_few or each.is_constant or each.function]
    else:
        wanted = chosen(task, given)
    if taken := [each.name for each in wanted if known.get(each.name, each).function is not each.function]:
        raise BadValue(f"the task has a variable {taken[0]!r} already. Give yours another name.")
    known |= {each.name: each for each in wanted}
    own = [each.identifier for each in known.values() if each.function]
    if len(set(own)) < len(own):
        raise BadValue("two of these variables would have the same name in a program. Rename one.")
    return known, [each for each in wanted if each.step]


class _Attempt(NamedTuple):
    where: str
    used: list[Variable]
    strings: Strings
    short: fitting.Fit
    closest: fitting.Fit


def _search(model: Model, known: dict[str, Variable], candidates: list[Variable], fitted: Dataset) -> _Attempt:
    """Tries each layer's output in turn, until its variables are enough for a program.

    A twin may work out in its second layer what another has in its first.
    """
    lengths = end_positions(fitted.tokens)
    weighted = fitted + fitted[np.tile(np.flatnonzero(lengths <= np.quantile(lengths, SHORT_SHARE)), SHORT_WEIGHT - 1)]
    said, used = _accepts(model, weighted), [known[TOKEN], known[POSITION]]
    ending = "hook_hidden" if isinstance(model, HookedLSTM) else "hook_resid_post"
    attempts: dict[float, _Attempt] = {}  # by their errors
    for where in in_every_layer(model, ending):
        before, used = used, _used(model, where, used, [each for each in candidates if each not in used], fitted)
        if not attempts or used != before:
            strings = Strings(used, weighted.tokens)
            short, closest = fitting.fit(strings, said)
            attempts.setdefault(np.mean(short.answers(strings) != said), _Attempt(where, used, strings, short, closest))
        if min(attempts) < FEW_ERRORS:
            break
    return attempts[min(attempts)]


def _used(
    model: Model, where: str, always: list[Variable], candidates: list[Variable], fitted: Dataset
) -> list[Variable]:
    """Adds the variable that helps most, again and again, and then drops those that turn out to help little."""
    (point,), count = points_in(model, where), min(SCRUBBED_STRINGS, len(fitted) // 4)
    tokens, others = fitted.tokens[:count], fitted.tokens[count : count + MOST_OTHERS]
    scrubber, intact = Scrubber(model, tokens, others), answers(logits_under(model, tokens))
    scores: dict[frozenset[str], float] = {}

    def agreement(added: list[Variable]) -> float:
        if (key := frozenset(each.name for each in added)) not in scores:
            logits, _ = scrubber.run({point: always + added})
            scores[key] = float(np.mean(answers(logits) == intact))
        return scores[key]

    added: list[Variable] = []
    while len(added) < min(MOST_ADDED, len(candidates)) and agreement(added) < 1 - WORTH_A_VARIABLE:
        added.append(
            max((each for each in candidates if each not in added), key=lambda each: agreement([*added, each]))
        )
    best = max(map(agreement, (added[:size] for size in range(len(added) + 1))))
    for variable in added[::-1]:
        fewer = [each for each in added if each is not variable]
        worth = max(WORTH_A_VARIABLE, WORTH_A_SHARE * (1 - agreement(fewer)))
        added = fewer if agreement(fewer) > best - worth else added
    return always + added


def _answers(model: Model, rule: str | None, strings: Dataset) -> pd.DataFrame:
    table = pd.DataFrame({"string": strings.strings, "length": end_positions(strings.tokens) - 1})
    table = table.assign(twin=_accepts(model, strings))
    if rule is None:
        return table
    right = strings.task.answers_of(rule, strings.tokens)
    return table.assign(rule=right == 1, is_judged=right != NO_ANSWER)


def _scores(table: pd.DataFrame, said: Truths) -> dict[str, float]:
    """`said` has the program's answers."""
    scores = {"n": len(table), "accepts": table["twin"].mean()}
    scores |= mean_with_interval("agreement", said == table["twin"].to_numpy())
    if "rule" not in table:
        return scores
    judged = table.assign(said=said)[table["is_judged"]]
    mistaken, expected = judged["twin"] != judged["rule"], judged["said"] != judged["rule"]
    scores |= {"rule_agreement": 1 - mistaken.mean(), "mistakes": mistaken.sum()}
    return scores | {"foreseen": (mistaken & expected).sum(), "false_alarms": (~mistaken & expected).sum()}


def _summary(fit: fitting.Fit, strings: Strings, alphabet: Alphabet) -> str:
    needs, yes = source.gates_in_words(fit), alphabet.answers[1]
    if not fit.weights:
        if fit.gates and fit.start > 0:
            return f"It says {yes!r} just when {needs}."
        return f"It says {source.constant_answer(fit, alphabet)} to nearly every string."
    spread = strings.values(list(fit.weights))[strings.passing(fit.usual_gates)].std(0)
    sway = spread * np.abs(list(fit.weights.values()))
    heaviest = source.in_words(list(fit.weights)[sway.argmax()], alphabet)
    vote = f"a weighted vote over the string is above 0. The term that moves the vote most counts {heaviest}"
    return f"It says {yes!r} when {needs}, and {vote}." if needs else f"It says {yes!r} when {vote}."

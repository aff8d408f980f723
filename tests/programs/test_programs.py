import ast
import pickle
import zlib

import numpy as np
import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, all_strings, is_nested, planted_twin, random_model
from hypothesis import given, settings, strategies

import dyckinterp as di
from dyckinterp.language import variables
from dyckinterp.language.shipped_tasks.agreement import grammar as agreement
from dyckinterp.programs import fitting, source, string_classes
from dyckinterp.programs.fitting import Strings

DATA = di.make_data(train_size=600, test_size=200)


@pytest.fixture(autouse=True)
def _fewer_strings(monkeypatch):
    monkeypatch.setattr(string_classes, "MOST_FITTED", 600)
    monkeypatch.setattr(string_classes, "MOST_MADE", 100)


def planted_counter(first_symbol=False):
    """L0H0 takes the mean of the brackets, and two neurons of the last layer say False where that is not 0.

    With `first_symbol`, L0H1 looks at position 1, and a third neuron says False if it holds `)`.
    """
    model = planted_twin(decoy=0)
    lead, answer, first, is_first = torch.tensor(np.kron(np.eye(8), [1, -1])[2:6]).float()
    attention, mlp = model.blocks[0].attn, model.blocks[1].mlp
    model.blocks[1].attn.W_O.data[:] = 0
    mlp.W_in.data[:, :2], mlp.b_in.data[:3] = 2000 * torch.stack([lead, -lead], 1), -5
    mlp.W_out.data[:3], model.unembed.b_U.data[1] = -answer, 5
    if first_symbol:
        model.pos_embed.W_pos.data[1] = is_first
        attention.b_Q.data[1, 0], attention.W_K.data[1, :, 0] = 100, 5 * is_first
        attention.W_O.data[1, 0], mlp.W_in.data[:, 2] = first, -2000 * first
    return model


def run(program):
    scope = {}
    exec(program.source, scope)
    return scope["answer"]


@pytest.mark.parametrize("first_symbol", [False, True])
def test_a_planted_counter_is_recovered(first_symbol):
    program = di.explain(planted_counter(first_symbol), DATA)
    assert set(program.variables) == {"token", "position", "depth", *["first_symbol"] * first_symbol}
    assert pickle.loads(pickle.dumps(program))("()") and "Shown by scrubbing" in repr(program)
    for bad in (["()"], "(x"):
        with pytest.raises(ValueError, match="takes one string of its task"):
            program(bad)
    with pytest.raises(ValueError, match="this rule is of the task 'brackets'"):
        di.verify(random_model(n_heads=2, task="first-or-most"), program, 2)
    assert program.fits and program.numbers == {} and program.counterexamples == []
    assert program.outline == "the final depth is 0" + ", and the first symbol is '('" * first_symbol
    assert program.closest.source == program.source
    for string in all_strings(8) + all_strings(7):
        assert run(program)(string) == (
            string.count("(") == string.count(")") and string[0] in "()"[: 2 - first_symbol]
        )


@pytest.mark.parametrize("answers", [("isn't", "is"), ("is", "isn't")])
def test_a_planted_counter_that_answers_with_two_words_is_recovered(answers):
    """Its rule is NESTED, and it answers by the counts alone."""
    task = di.Task("says", "()", 40, {"NESTED": lambda string: "is" if is_nested(string) else "isn't"}, answers=answers)
    data = di.Splits(*(di.Dataset(each.strings, task=task) for each in (DATA.train, DATA.id_test, DATA.ood_test)))
    counter, model = planted_counter(), random_model(n_layers=2, n_heads=2, d_model=16, task=task)
    logits = [0] * 5 + [int(answer == "is") for answer in answers]
    state = counter.state_dict() | {"embed.W_E": torch.cat([counter.W_E, counter.W_E[:2]])}
    model.load_state_dict(state | {"unembed.W_U": counter.W_U[:, logits], "unembed.b_U": counter.b_U[logits]})

    program = di.explain(model, data)
    assert program.fits and program.description.startswith(f"It says {answers[1]!r} ")
    for string in all_strings(8) + all_strings(7):
        assert run(program)(string) == ("is" if string.count("(") == string.count(")") else "isn't")
    on_ood = program.table.set_index("strings").loc["OOD"]
    assert on_ood["accepts"] == (answers[1] == "is") and on_ood["mistakes"] == on_ood["foreseen"] == on_ood["n"]
    assert "the twin answers 'is' to these against NESTED: ')('" in repr(program)
    assert di.verify(model, program, 10, search=0).table["wrong"].sum() == 0


@pytest.mark.slow
def test_a_planted_vote_is_recovered():
    """That twin says True when the sum of depth over position is above 0."""
    model = planted_twin()
    program = di.explain(model, DATA)
    assert program.variables == ["token", "position", "depth"] and "* depth / position" in program.source
    assert program.agreement.min() > 0.95 and program.agreement["OOD"] > 0.97
    assert program.table["rule_agreement"][:2].max() < 0.8
    assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(ast.parse(program.source)))
    assert len(program.numbers) <= 12 and len(program.source.splitlines()) <= 20

    ood, row = DATA.ood_test.strings, program.table.set_index("strings").loc["OOD"]
    twin, said = di.predict(model, ood) > 0.5, np.array(list(map(run(program), ood)))
    assert row[["agreement", "mistakes", "foreseen"]].tolist() == [
        np.mean(twin == said),
        twin.sum(),
        (twin & said).sum(),
    ]
    assert program.outline == "a vote on depth"
    closest, stored = program.closest, program.to_frame().set_index("strings").loc["OOD"]
    assert len(program.numbers) <= stored["closest_numbers"] == len(closest.numbers) <= 12
    assert stored["closest_agreement"] == np.mean(twin == np.array(list(map(run(closest), ood))))
    assert stored["counterexamples"].split("\n") == program.counterexamples[:8]
    nested = np.array(list(map(is_nested, program.foreseen)))
    assert len(nested) and ((di.predict(model, program.foreseen) > 0.5) != nested).all()
    checked = di.verify(model, program, 9, search=0)
    assert checked.rule == "the program"
    assert set(checked.counterexamples[:20]) <= set(program.counterexamples)


def answering(rule, task="brackets"):
    """A one-layer twin whose MLP writes a rule's answer, and drowns all else."""
    model, seen = random_model(n_heads=2, d_model=16, task=task), []
    model.embed.register_forward_hook(lambda module, given, made: seen.append(given[0]))

    def answer(module, given, made):
        strings = model.task.alphabet.decode(model.task.alphabet.encode(seen[-1]))
        signs = torch.tensor([rule(string) - 0.5 for string in strings])
        return 1000 * signs[:, None, None] * direction.expand_as(made)

    direction = torch.tensor([1.0, -1] * 8)
    model.unembed.W_U.data[:, :2] = torch.stack([-direction, direction], 1)
    model.blocks[0].mlp.register_forward_hook(answer)
    return model


def test_a_twin_that_no_short_program_fits_is_told_so():
    program = di.explain(answering(lambda string: zlib.crc32(string.encode()) % 2), DATA, variables="depth")
    text = " ".join(repr(program).split())
    assert not program.fits and "No short program fits" in text and "def answer" not in text
    assert program.scrubbed_at_end and "Shown by scrubbing" not in text


@pytest.mark.slow
def test_a_rare_word_can_be_counted():
    data = di.make_data(task="agreement", train_size=600, test_size=200)
    program = di.explain(answering(lambda sentence: "pilots" in sentence.split(), "agreement"), data)
    assert program.agreement.min() == 1 and "token == 'pilots'" in program.source


@pytest.mark.parametrize("should_agree", [True, False])
def test_a_planted_comparison_of_a_tasks_variables_is_recovered(should_agree):
    def rule(sentence):
        *words, verb = sentence.split()
        nouns = [word for word in words if word in agreement.NOUN_IS_PLURAL]
        return should_agree == (
            bool(nouns) and verb in agreement.VERB_IS_PLURAL and nouns[-1].endswith("s") != verb.endswith("s")
        )

    data = di.make_data(task="agreement", train_size=600, test_size=200)
    program = pickle.loads(pickle.dumps(di.explain(answering(rule, "agreement"), data)))
    assert set(program.variables) == {"token", "position", "nearest number", "verb number"}
    assert program.agreement[["ID", "OOD"]].tolist() == [1, 1] and "the same as" in program.description
    assert [program(f"the dog near the cats {verb}") for verb in ("run", "runs")] == [should_agree, not should_agree]


def test_the_first_symbol_twin_through_a_population(study):
    table = study[[FIRST_SYMBOL_TWIN]].map(di.explain, data=DATA, workers=1).set_index("strings")
    assert table.loc[["ID", "OOD"], "agreement"].tolist() == [1, 1]
    returned = table["source"].iloc[0].split("return ")[1].strip()
    assert set(returned.split(" and ")) == {"depth == 0", "first_symbol == '('"}


@pytest.mark.parametrize("task", di.tasks)
def test_no_tested_string_is_fitted_on(task):
    tested, fitted = string_classes.sets_of(di.make_data(task=task, train_size=600, test_size=200), 0)
    assert {"ID", "OOD", "one edit", "short", "long"} < set(tested)
    assert not set(fitted.strings) & {string for each in tested.values() for string in each.strings}
    assert min(map(len, fitted.strings)) > 2


AWKWARD = di.Task("awkward", ["it's", '"', "#", "9\\"], 8)
TASKS = {"brackets": di.tasks["brackets"], "awkward": AWKWARD}


@pytest.mark.parametrize("name", TASKS)
@settings(max_examples=15)
@given(strategies.integers(0, 10**6))
def test_the_source_computes_what_was_fitted(name, seed):
    task, random = TASKS[name], np.random.RandomState(seed)
    own = {"sum": lambda prefix: len(prefix) % 3 - 1, "'; 1/0": lambda prefix: prefix[-1]}
    own |= {"odd": lambda prefix: len(prefix) % 2, "first": lambda prefix: prefix[0]}
    known = variables.built_in(task) | {each.name: each for each in variables.chosen(task, own)}
    texts = [task.alphabet.separator.join(random.choice(task.symbols, random.randint(1, 9))) for _ in range(40)]
    strings = Strings([each for each in known.values() if each.name != "length"], task.alphabet.encode(texts))
    terms, tests = strings.candidates(), list(strings.final_tests)
    terms = [term for term in terms if term.at_end == (random.rand() < 0.9)] + terms[:: len(terms) // 100]
    weights = {terms[index]: source.rounded(random.normal()) for index in random.randint(len(terms), size=seed % 5)}
    gates = tuple(tests[index] for index in random.randint(len(tests), size=seed % 4))
    between = [test for test in tests if test.is_between]
    if len(gates) < fitting.MOST_GATES and seed % 8 < len(between):
        gates += (between[seed % 8],)
    fit = fitting.Fit(gates[:1], 0.0123, weights, gates[1:])
    answer = source.compiled(source.source_of(fit, known, task.alphabet), source.functions_in(known))
    assert list(map(answer, texts)) == fit.answers(strings).tolist() and answer("") in (True, False)


def outline_and_answers(gate, accepts):
    """Of a fit that begins with that gate, on all strings of 5 and of 8 brackets."""
    texts, task = all_strings(5) + all_strings(8), di.tasks["brackets"]
    used = [variables.built_in(task)[name] for name in ("token", "position", "depth")]
    strings, said = Strings(used, task.alphabet.encode(texts)), np.array(list(map(accepts, texts)))
    fit = fitting._with_exception(fitting.Fit((gate,), 1, {}), strings, said)
    return source.outline_of(fit, task.alphabet), fit.answers(strings).tolist() == said.tolist()


@pytest.mark.parametrize("first_tested", [0, 1])
def test_an_outline_names_the_test_by_which_most_accepted_strings_pass(first_tested):
    """70 of these strings end at depth 0, and 10 at depth 1."""
    gate = fitting.Test("depth", "==", first_tested)
    found = outline_and_answers(gate, lambda string: string.count("(") - string.count(")") in (0, 1))
    assert found == ("the final depth is 0", True)


def test_a_gate_whose_exception_lets_all_other_strings_through_is_dropped():
    assert outline_and_answers(fitting.Test("token", "==", ")"), lambda string: True) == ("always True", True)


def test_a_users_variable_is_found_and_called():
    def lead(prefix):
        return 2 * prefix.count("(") - len(prefix)

    program = di.explain(planted_counter(), DATA, variables=[lead, "first_symbol"])
    assert program.variables == ["token", "position", "lead"] and program.agreement.min() == 1


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="Give it Splits"):
        di.explain(planted_twin(), ["()"])
    with pytest.raises(ValueError, match="has a variable 'depth' already"):
        di.explain(planted_twin(), DATA, variables={"depth": len})
    with pytest.raises(ValueError, match="the same name in a program"):
        di.explain(planted_twin(), DATA, variables={"a b": len, "a_b": len})
    with pytest.raises(ValueError, match="needs 20 strings"):
        di.explain(planted_twin(), di.make_data(train_size=40, test_size=10))

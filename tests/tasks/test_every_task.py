"""One table of cases, for each shipped task of True and False, and for one at the limits."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from cases import skip_without_kernel

import dyckinterp as di
from dyckinterp.kernel import cpu
from dyckinterp.models import any_model
from dyckinterp.models.inference import logits_of
from dyckinterp.training.choice import Choice
from dyckinterp.training.first_state import new_record
from dyckinterp.twins.weights import checksum, initial_weights

skip_without_kernel()

WORDS = [f"w{number}" for number in range(200)]
WIDEST = di.Task(
    "widest",
    WORDS,
    126,
    {"OPENS-EVEN": lambda s: int(s.split()[0][1:]) % 2 == 0, "ENDS-EVEN": lambda s: int(s.split()[-1][1:]) % 2 == 0},
    lambda random: [WORDS[index] for index in random.randint(200, size=random.choice([2, 5, 47, 126])).tolist()],
)
SHAPES = [
    {"n_layers": 2, "n_heads": 2},
    {"arch": "lstm", "hidden": 16},
    {"arch": "lstm", "hidden": 16, "readout": "end"},
]
# Of a little data, and of a twin trained on it. If one changes, a shipped task's names no longer regrow its twins.
PINNED = {
    "two-brackets": ("d59643a247521304", "84da1557829462d7"),
    "agreement": ("1ebd436d2406d957", "6102810fb3af62b1"),
    "first-or-most": ("f6284d163928fe2e", "a3460cf7b1138f6c"),
}


@pytest.fixture(
    scope="module",
    params=[*(task for task in di.tasks.values() if task.alphabet.is_true_or_false), WIDEST],
    ids=lambda task: task.name,
)
def data(request):
    return di.make_data(task=request.param, train_size=200, test_size=40)


def lively(task, **shape):
    """An untrained model whose weights are large enough that every part matters."""
    config = di.TwinConfig(**shape, d_model=16, init_scale=8, task=task)
    return any_model.build(config, initial_weights(config))


def answer(task, rule, string):
    return bool(np.all(task.rules[rule](string)))


def stock_margins(model, strings):
    """From the model's own forward pass, one string at a time."""
    with torch.no_grad():
        return np.array([float(np.diff(model(string)[0, -1, :2])[0]) for string in strings])


def test_the_data_is_what_its_definition_says(data):
    task, first = data.task, next(iter(data.task.rules))
    everything = data.train + data.id_test + data.ood_test
    assert len(set(everything.strings)) == 280 and data.train.labels.sum() == 100 and data.id_test.labels.sum() == 20
    assert everything.labels.tolist() == [answer(task, first, string) for string in everything.strings]
    kinds = [len({answer(task, rule, string) for rule in task.rules}) for string in everything.strings]
    assert kinds == [1] * 240 + [2] * 40
    assert di.Dataset(everything.strings, task=task) == everything
    assert pickle.loads(pickle.dumps(data)).sha256 == data.sha256


def test_tokens_follow_the_order_of_the_symbols(data):
    task, string = data.task, data.train.strings[0]
    symbols = list(task.alphabet.split(string))
    row = [0, *(3 + task.symbols.index(symbol) for symbol in symbols), 2]
    assert di.to_tokens(string, task=task).tolist() == [row + [1] * (task.max_length + 2 - len(row))]
    model = lively(task, n_heads=2)
    assert model.to_tokens(string).tolist() == [row] == [model.tokenizer.encode(string)]
    assert model.to_str_tokens(string) == ["START", *symbols, "END"]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_kernel_scores_as_torch_does(data, shape):
    model, strings = lively(data.task, **shape), data.id_test[:12]
    expected = stock_margins(model, strings.strings)
    assert np.diff(logits_of(model, strings.tokens))[:, 0] == pytest.approx(expected, abs=2e-5)
    assert di.predict(model, strings.strings) == pytest.approx(1 / (1 + np.exp(-expected)), abs=1e-5)
    tokens = di.to_tokens(strings)
    assert di.logit_diff(model(tokens), tokens).detach().numpy() == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
def test_all_engines_train_alike_and_the_kernels_back_ends_to_the_bit(data, shape):
    config = di.TwinConfig(**shape, d_model=16, eps=1e-3, lr=1e-2, weight_decay=0.01, task=data.task)

    def trained(choice):
        engine = choice.start([new_record(config, None)], data.train)
        engine.advance(np.arange(24).reshape(1, 3, 8))
        return engine.states()[0][0]

    native, *others = (trained(Choice("native", isa=isa)) for isa in cpu.supported_isas())
    assert {checksum(each) for each in others} <= {checksum(native)}
    assert max(abs(native[name] - first).max() for name, first in initial_weights(config).items()) > 0.01
    for engine in ("hooked", "stacked"):
        for name, weight in trained(Choice(engine)).items():
            assert weight == pytest.approx(native[name], abs=5e-5), (engine, name)


@pytest.mark.parametrize("name", PINNED)
def test_a_shipped_tasks_data_and_twins_are_the_same_everywhere(name):
    data = di.make_data(task=name, train_size=200, test_size=40)
    record = new_record(di.TwinConfig.from_name(f"{name}_L2-H2-wd0.01-i0-s0"), None)
    engine = Choice("native").start([record], data.train)
    engine.advance(np.arange(200).reshape(1, 25, 8))
    assert (data.sha256[:16], checksum(engine.states()[0][0])[:16]) == PINNED[name]


def test_rule_pairs_change_one_rule_by_one_edit(data):
    task = data.task
    for rule in task.rules if task is not WIDEST else ["OPENS-EVEN"]:
        pairs = di.rule_pairs(task, rule, data)
        assert len(pairs) >= 4
        for clean, corrupt in pairs:
            changed = [name for name in task.rules if answer(task, name, clean) != answer(task, name, corrupt)]
            assert changed == [rule] and answer(task, rule, clean)
            one, other = task.alphabet.split(clean), task.alphabet.split(corrupt)
            edits = sum(a != b for a, b in zip(one, other, strict=True))
            assert edits == 1 or (edits == 2 and sorted(one) == sorted(other))


@pytest.mark.filterwarnings("ignore:the model")
def test_ablation_and_patching_equal_stock_hooks(data):
    model, strings = lively(data.task, n_layers=2, n_heads=2), data.id_test[:6].strings
    name = "blocks.0.attn.hook_z"
    with model.hooks([(name, lambda z, hook: z * torch.tensor([1, 0])[:, None])]):
        expected = stock_margins(model, strings)
    assert stock_margins(di.ablate(model, "L0H1", "zero"), strings) == pytest.approx(expected, abs=1e-5)
    effects = di.head_effects(model, data, ["zero", "mean", "resample"]).set_index(["layer", "head"])
    after = di.accuracy(di.ablate(model, "L0H1", "mean", data), data.ood_test)
    assert effects["ood_change_mean"][0, 1] == pytest.approx(after - di.accuracy(model, data.ood_test))

    rule = next(iter(data.task.rules))
    ((clean, corrupt),) = pair = di.rule_pairs(data.task, rule, data.id_test + data.ood_test)[0]
    donor = di.cache(model, clean, name)[name]
    with model.hooks([(name, lambda z, hook: torch.where(torch.tensor([[False], [True]]), donor, z))]):
        (expected,) = stock_margins(model, [corrupt])
    assert di.patch(model, pair)["patched"][1] == pytest.approx(expected, abs=1e-4)


def test_verify_counts_what_brute_force_does(data):
    task, model = data.task, lively(data.task, n_heads=2)
    longest, rule = {2: 6, 4: 4}.get(len(task.symbols), 1), next(iter(task.rules))
    words = (each for length in range(1, longest + 1) for each in itertools.product(task.symbols, repeat=length))
    strings = list(map(task.alphabet.separator.join, words))
    said = di.predict(model, strings) > 0.5
    wrong = [string for string, its in zip(strings, said, strict=True) if its != answer(task, rule, string)]
    found = di.verify(model, max_length=longest)
    assert (found.counterexamples, found.table["strings"].sum()) == (wrong, len(strings)) and wrong


def test_labels_follow_from_the_answers(data):
    task = data.task
    for rule in task.rules:
        said = {name: np.array([answer(task, rule, s) for s in test.strings]) for name, test in data.tests.items()}
        assert data.rule(said) == rule
        assert data.rule(said | {"id_test": ~said["id_test"]}) == "UNCONVERGED"
    assert data.rule(said | {"ood_test": np.arange(40) % 2 == 0}) == "MIXED"


def test_a_population_is_trained_forked_saved_and_summed_up(data, tmp_path):
    task, rule = data.task, list(data.task.rules)[1]
    options = {"layers": 1, "weight_decay": 0, "d_model": 16, "examples": 64, "eval_every": 16, "workers": 1}
    twins = di.run_sweep(data=data, **options, out=tmp_path / "run", report=False, quiet=True)
    twin = twins[0]
    assert twin.name.removeprefix(f"{task.slug}_") == "L1-H2-wd0-i0-s0-d16" and twin.model.task is task
    assert di.accuracy(twin.model, data.ood_test) == twin.ood_acc == twin.history["ood_acc"].iloc[-1]

    forks = di.fork(twin, 32, teach=rule, shares=[0, 0.5], out=tmp_path / "forks", workers=1, quiet=True)
    assert [fork.sha256 == twin.sha256 for fork in forks] == [True, False] and forks[1].teach == rule
    assert di.stats.fate(forks)["rule"].unique().tolist() == list(task.labels)
    assert di.TwinConfig.from_name(forks[1].name, task) == forks[1].config

    again = di.load(di.save(twin.load(at=24), tmp_path / "early.safetensors"))
    assert di.predict(again, data.id_test) == pytest.approx(di.predict(twin.load(at=24), data.id_test))
    table = pd.read_csv(tmp_path / "run" / "twins.csv")
    assert di.stats.rule_shares(table)["rule"].tolist() == list(task.labels)
    first = next(iter(task.rules))
    assert di.stats.agreement(di.load_population(tmp_path / "run"))[first].tolist() == table["ood_acc"].tolist()

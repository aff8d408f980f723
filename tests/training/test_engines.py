"""One table of cases, run on every engine against the HookedTransformer or torch's LSTM in float64."""

import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import EDGES, FIRST_SYMBOL_TWIN, ON_GPU, SMALL, kernel_fault, perturbed, python
from torch._subclasses import FakeTensorMode

import dyckinterp as di
from dyckinterp import rules
from dyckinterp.models import any_model
from dyckinterp.population import shipped
from dyckinterp.training import loop
from dyckinterp.training.choice import Choice
from dyckinterp.training.engines.stacked import StackedEngine
from dyckinterp.training.ledger import Ledger
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder

TRAIN = di.Dataset(EDGES) + SMALL.train
NATIVE = [] if kernel_fault() else [Choice("native")]
CPU_ENGINES = [*NATIVE, Choice("stacked"), Choice("hooked")]
GPU_ENGINES = [Choice("stacked", "cuda"), Choice("hooked", "cuda")]
# The engines of a device are checked together, since the oracle takes longer than they do.
ENGINES = [pytest.param(CPU_ENGINES, id="cpu"), pytest.param(GPU_ENGINES, id="cuda", marks=ON_GPU)]
PAPER = [
    {"n_layers": layers, "n_heads": heads, "weight_decay": decay}
    for layers, heads, decay in itertools.product((1, 2, 3), (2, 4), (0, 0.01))
]
UNUSUAL = [
    {"n_layers": 2, "n_heads": 4, "d_model": 48, "batch_size": 37},
    {"n_layers": 5, "n_heads": 2, "d_model": 16, "batch_size": 1},
    {"n_layers": 2, "n_heads": 1, "d_model": 80, "batch_size": 16},
    {"n_layers": 1, "n_heads": 16, "d_model": 128, "batch_size": 13},
]
LSTMS = [
    {"arch": "lstm", "n_layers": 2, "hidden": 128},
    {"arch": "lstm", "n_layers": 3, "hidden": 128, "weight_decay": 0.01},
    {"arch": "lstm", "n_layers": 2, "hidden": 256, "readout": "end"},
    {"arch": "lstm", "n_layers": 1, "hidden": 16, "d_model": 80, "batch_size": 1},
    {"arch": "lstm", "n_layers": 4, "hidden": 48, "d_model": 16, "batch_size": 37, "readout": "end"},
    {"arch": "lstm", "n_layers": 2, "hidden": 80, "batch_size": 17},
]
SMALL_LSTMS = [{"arch": "lstm", "n_layers": 2, "hidden": 16, "lr": 0.001, "readout": at} for at in ("last", "end")]
ONE_OF_EACH_KIND = [{"n_layers": 2, "n_heads": 2}, *SMALL_LSTMS]


def case_name(case):
    return di.TwinConfig(**case).name


def oracle(record):
    model = any_model.build(record.config, record.weights).double()
    if record.config.n_heads:
        model.cfg.dtype = torch.float64
    return model


def backward(model, batch, readout="end"):
    positions = [len(s) + 1 if readout == "end" else -1 for s in batch.strings]
    logits = model(di.to_tokens(batch))[range(len(batch)), positions, :2]
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(batch.labels).long())
    loss.backward()
    return logits.detach().numpy(), loss.item()


def assert_one_step_matches(choices, record, strings):
    # Uneven labels, or the last bias's gradient would cancel to nothing but rounding. They are often
    # wrong too, and a trained twin has no gradient on right ones.
    batch = di.Dataset(strings, np.arange(len(strings)) % 4 > 0)
    model = oracle(record)
    logits, loss = backward(model, batch, record.config.readout)
    for choice in choices:
        engine = choice.start([record], batch)
        # Float32 rounding alone reaches 1.4e-5 in `hooked`, the oracle's own code, and through 5 layers.
        tolerance = 3e-5 if choice.engine == "hooked" or record.config.n_layers > 3 else 1e-5
        assert abs(engine.score(batch.tokens)[0] - logits).max() <= tolerance * abs(logits).max(), choice
        assert engine.advance(np.arange(len(batch))[None, None]).item() == pytest.approx(loss, rel=1e-5), choice
        # After one step, Adam's first moment is a tenth of the gradient plus the decay.
        for name, first in engine.states()[0][1].items():
            expected = model.get_parameter(name).grad.numpy() + record.config.weight_decay * record.weights[name]
            if not name.endswith("b_K"):  # it has no true gradient
                assert abs(10 * first - expected).max() <= tolerance * abs(expected).max(), (choice, name)


@pytest.mark.parametrize("choices", ENGINES)
@pytest.mark.parametrize("case", PAPER + UNUSUAL, ids=case_name)
def test_logits_and_every_gradient_match_float64(choices, case):
    record = perturbed(**case)
    for start in (0, 7, 50):
        assert_one_step_matches(choices, record, TRAIN[start : start + record.config.batch_size].strings)


@pytest.mark.parametrize("choices", ENGINES)
@pytest.mark.parametrize("case", LSTMS, ids=case_name)
def test_an_lstms_logits_and_every_gradient_match_float64(choices, case):
    record = perturbed(**case)
    for start in (0, 7, 50):
        assert_one_step_matches(choices, record, TRAIN[start : start + record.config.batch_size].strings)
    assert_one_step_matches(choices, record, ["(())"] * 3 + ["(()"] * 2)


@pytest.mark.parametrize("scale", [1e-4, 1e-2])
def test_an_lstm_that_decay_has_shrunk_keeps_its_relative_accuracy(scale):
    record = perturbed(arch="lstm", n_layers=2, hidden=32)
    record.weights = {name: weight * np.float32(scale) for name, weight in record.weights.items()}
    assert_one_step_matches([*NATIVE, Choice("stacked")], record, SMALL.train[:8].strings)


@pytest.mark.parametrize("choices", ENGINES)
def test_gradients_match_at_trained_weights(choices):
    record = perturbed(n_heads=2)
    record.weights = twin_file.read(shipped.weights_file(FIRST_SYMBOL_TWIN)).weights
    assert_one_step_matches(choices, record, SMALL.train[:8].strings)


def test_an_lstms_gradients_match_at_trained_weights():
    record = perturbed(**LSTMS[0])
    record.weights = twin_file.read(shipped.weights_file(record.config.name)).weights
    assert_one_step_matches([*NATIVE, Choice("stacked")], record, SMALL.train[:8].strings)


@pytest.mark.parametrize("case", PAPER[::3] + UNUSUAL[:2] + SMALL_LSTMS, ids=case_name)  # each depth, heads and decay
@pytest.mark.slow
def test_engines_predict_alike_after_100_adam_steps(case):
    record = perturbed(0.02, **case)
    rows = np.random.RandomState(0).randint(len(TRAIN), size=(1, 100, record.config.batch_size))
    gpu = GPU_ENGINES * torch.cuda.is_available()
    engines = [choice.start([record], TRAIN) for choice in gpu + CPU_ENGINES]
    before = rules.probability(engines[-1].score(TRAIN.tokens[:60]))
    for engine in engines:
        engine.advance(rows)
    *others, hooked = (rules.probability(engine.score(TRAIN.tokens[:60])) for engine in engines)
    assert abs(hooked - before).max() > 0.01
    assert max(abs(other - hooked).max() for other in others) < 1e-4


def test_the_hooked_engine_is_stock_adam():
    record, rows = perturbed(n_heads=2, weight_decay=0.01), np.arange(40).reshape(5, 8)
    model, engine = any_model.build(record.config, record.weights), Choice("hooked").start([record], TRAIN)
    adam = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-4, weight_decay=0.01)
    for batch in rows:
        adam.zero_grad()
        backward(model, TRAIN[batch])
        adam.step()
    engine.advance(rows[None])
    for name, weight in engine.states()[0][0].items():
        assert abs(weight - model.get_parameter(name).detach().numpy()).max() < 2e-6, name


def train_to(examples, choice, configs, out):
    events = []
    ledger = Ledger(
        RunFolder(out), twin_file.Recipe("own", ""), SMALL, Schedule(examples, 80), lambda *event: events.append(event)
    )
    loop.train(ledger, configs, choice)
    assert {name for name, event, _ in events if event == "done"} == {config.name for config in configs}
    return [twin_file.read(RunFolder(out).twin_file(config.name)) for config in configs]


@pytest.mark.parametrize("first", CPU_ENGINES, ids=str)
@pytest.mark.slow
def test_a_twin_begun_on_one_engine_finishes_on_another(first, tmp_path):
    config = [di.TwinConfig(n_layers=2, n_heads=2, d_model=32, weight_decay=0.001)]
    (straight,) = train_to(320, first, config, tmp_path / "straight")
    train_to(160, first, config, tmp_path / "begun")
    for second in CPU_ENGINES:
        (relay,) = train_to(320, second, config, shutil.copytree(tmp_path / "begun", tmp_path / second.engine))
        assert [used["engine"] for used in relay.engines] == list(dict.fromkeys([first.engine, second.engine]))
        assert abs(relay.predictions["ood_test"] - straight.predictions["ood_test"]).max() < 1e-4, second
        assert relay.history["loss"] == pytest.approx(straight.history["loss"], abs=1e-4), second


@pytest.mark.parametrize("first", CPU_ENGINES, ids=str)
def test_a_resumed_lstm_matches_an_uninterrupted_one(first, tmp_path):
    config = [di.TwinConfig("lstm", 2, hidden=16, weight_decay=0.001, lr=0.001)]
    (straight,) = train_to(480, first, config, tmp_path / "straight")
    (begun,) = train_to(160, first, config, tmp_path / "begun")
    for second in CPU_ENGINES:
        (relay,) = train_to(480, second, config, shutil.copytree(tmp_path / "begun", tmp_path / second.engine))
        assert (relay.sha256 == straight.sha256) == (first == second)
        for name, weight in straight.weights.items():
            moved = abs(begun.weights[name] - weight).max()
            assert abs(relay.weights[name] - weight).max() < moved / 1000, (second, name)


@pytest.mark.slow
def test_stacked_twins_keep_their_own_seeds_rates_and_progress(tmp_path):
    configs = [
        di.TwinConfig(
            n_layers=2, n_heads=2, d_model=16, init_seed=i, shuffle_seed=i, weight_decay=i / 10, lr=(i + 1) / 1e4
        )
        for i in range(3)
    ]
    train_to(88, Choice("stacked"), configs[:1], tmp_path / "stack")
    for config, stacked in zip(configs, train_to(240, Choice("stacked"), configs, tmp_path / "stack"), strict=True):
        (alone,) = train_to(240, Choice("hooked"), [config], tmp_path / "alone")
        assert abs(stacked.predictions["id_test"] - alone.predictions["id_test"]).max() < 1e-5


def test_lstms_in_one_stack_keep_their_own_readouts_seeds_and_rates(tmp_path):
    configs = [
        di.TwinConfig(
            "lstm", 2, hidden=8, init_seed=i, shuffle_seed=i, weight_decay=i / 1e3, lr=(i + 1) / 1e3, readout=at
        )
        for i, at in enumerate(["end", "last", "end"])
    ]
    for config, stacked in zip(configs, train_to(160, Choice("stacked"), configs, tmp_path / "stack"), strict=True):
        (alone,) = train_to(160, Choice("hooked"), [config], tmp_path / "alone")
        assert abs(stacked.predictions["id_test"] - alone.predictions["id_test"]).max() < 1e-5


@pytest.mark.parametrize("case", ONE_OF_EACH_KIND, ids=case_name)
def test_a_nan_twin_does_not_disturb_its_stack(case):
    healthy = [perturbed(**case, init_seed=seed) for seed in range(3)]
    sick = replace(healthy[1], weights={name: weight * np.nan for name, weight in healthy[1].weights.items()})
    engines = [StackedEngine(records, TRAIN) for records in (healthy, [healthy[0], sick, healthy[2]])]
    losses = [engine.advance(np.arange(72).reshape(3, 3, 8)) for engine in engines]
    assert np.isnan(losses[1][1]).all()
    assert torch.equal(engines[0].weights[::2], engines[1].weights[::2])


@pytest.mark.parametrize("case", ONE_OF_EACH_KIND[:2], ids=case_name)
def test_a_stacked_step_stays_on_its_device_and_never_reads_from_it(case):
    # Fake tensors refuse to mix devices, and have no values for a step to wait on.
    with FakeTensorMode(allow_non_fake_inputs=True):
        engine = StackedEngine([perturbed(**case)] * 2, TRAIN, "meta")
        losses = engine.take_step(torch.zeros(2, 8, dtype=torch.long, device="meta"))
    assert {tensor.device.type for tensor in (losses, engine.weights, engine.first, engine.second)} == {"meta"}


@pytest.mark.parametrize("case", [{"n_heads": 2}, {"arch": "lstm", "hidden": 8}], ids=case_name)
def test_a_hooked_step_stays_on_its_device(case, monkeypatch):
    monkeypatch.setattr("dyckinterp.models.devices.available", str)
    engine = Choice("hooked", "meta").start([perturbed(**case)], TRAIN)
    assert engine.take_step(torch.zeros(8, dtype=torch.long, device="meta")).device.type == "meta"
    assert {state["exp_avg"].device.type for state in engine.adam.state.values()} == {"meta"}


@pytest.mark.slow
def test_the_stacked_engine_runs_without_transformerlens():
    program = """
import sys; sys.modules["transformer_lens"] = None
import numpy as np, dyckinterp as di
from dyckinterp.training.choice import Choice
from dyckinterp.training.first_state import new_record
engine = Choice("stacked").start([new_record(di.TwinConfig(n_heads=2), None)], di.Dataset(["()", "(("]))
print(engine.advance(np.array([[[0, 1]]])).item())
"""
    assert float(python("-c", program).stdout) == pytest.approx(np.log(2), abs=0.1)


@pytest.mark.parametrize(
    ("engine", "shape"),
    [("native", {"n_layers": 2, "n_heads": 2}), ("stacked", {"n_layers": 2, "n_heads": 2}), ("hooked", {"n_heads": 2})]
    + [(engine, {"arch": "lstm", "hidden": 16}) for engine in ("native", "stacked", "hooked")],
)
def test_adamw_is_torchs(engine, shape):
    if engine == "native" and kernel_fault():
        pytest.skip("needs the kernel")
    record = perturbed(**shape, d_model=16, optimizer="adamw", weight_decay=2, lr=0.002)
    batches = np.arange(160).reshape(20, 8)
    trainer = Choice(engine).start([record], SMALL.train)
    trainer.advance(batches[None])
    ours = trainer.states()[0][0]

    def distance(optimizer):
        model = any_model.build(record.config, record.weights)
        parameters = {name: model.get_parameter(name) for name in record.weights}
        steps = optimizer(parameters.values(), lr=0.002, weight_decay=2)
        for rows in batches:
            steps.zero_grad()
            logits = any_model.answer_logits(model, di.to_tokens(SMALL.train[rows]))
            torch.nn.functional.cross_entropy(logits, torch.tensor(SMALL.train.labels[rows]).long()).backward()
            steps.step()
        # The key bias has no true gradient, so in torch rounding noise moves it.
        return max(
            abs(ours[name] - each.detach().numpy()).max() for name, each in parameters.items() if "b_K" not in name
        )

    assert distance(torch.optim.AdamW) < 1e-4 and distance(torch.optim.Adam) > 1e-2

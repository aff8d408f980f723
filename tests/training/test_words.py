"""Every engine on words and under both objectives, against stock torch in float64."""

import numpy as np
import pytest
import torch
from cases import ON_GPU, SMALL, kernel_fault, perturbed
from torch._subclasses import FakeTensorMode
from torch.nn import functional

import dyckinterp as di
from dyckinterp.kernel import gpu, packing
from dyckinterp.language.tokens import END
from dyckinterp.models import any_model
from dyckinterp.models.padding import left_as_computed
from dyckinterp.training.choice import Choice, choose
from dyckinterp.training.engines.stacked import StackedEngine

QUESTIONS = di.make_data(task="questions", train_size=400, test_size=60).train
# Its answers are no symbols, and an output is one word.
COUNT = di.Task("count", "()", 40, answers=["few", "some", "many"])
COUNTED = di.Dataset(
    SMALL.train.strings[:40], [COUNT.answers[len(each) % 3] for each in SMALL.train.strings[:40]], task=COUNT
)
TRANSFORMER = {"n_layers": 2, "n_heads": 2, "d_model": 16}
LSTM = {"arch": "lstm", "n_layers": 2, "hidden": 16, "d_model": 16}
NEXT = {"objective": "next-token"}
CASES = {
    "questions": (QUESTIONS, TRANSFORMER),
    "questions, LSTM": (QUESTIONS, LSTM),
    "questions, next token": (QUESTIONS, TRANSFORMER | NEXT | {"clip": 0.1, "weight_decay": 0.01}),
    "questions, next token, rotary": (QUESTIONS, TRANSFORMER | NEXT | {"positions": "rotary"}),
    "questions, next token, LSTM": (QUESTIONS, LSTM | NEXT),
    "brackets, next token": (di.Dataset(["", "(" * 40, "()" * 20]) + SMALL.train, TRANSFORMER | NEXT),
    "brackets, next token, LSTM": (SMALL.train, LSTM | NEXT),
    "one word": (COUNTED, TRANSFORMER),
    "one word, next token": (COUNTED, TRANSFORMER | NEXT),
}


def answer_logits(model, config, tokens):
    position = -1 if config.readout == "last" else tokens.index(END)
    return model(torch.tensor([tokens]))[0, position, list(config.answer_logits)]


def loss_of(model, config, batch):
    """String by string, from the text of the labels."""
    alphabet, losses = config.task.alphabet, []
    for tokens, label in zip(batch.tokens.tolist(), batch.labels.tolist(), strict=True):
        answer, *later = label.split() if isinstance(label, str) else [label]
        if config.objective == "answer":
            losses.append(-answer_logits(model, config, tokens).log_softmax(0)[alphabet.answers.index(answer), None])
            continue
        output = [int(word) if isinstance(word, bool) else alphabet.tokens.index(word) for word in (answer, *later)]
        row = torch.tensor(tokens[: tokens.index(END) + 1] + output + [END] * (alphabet.max_output > 1))
        losses.append(functional.cross_entropy(model(row[None, :-1])[0], row[1:], reduction="none"))
    return torch.cat(losses).mean()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])
@pytest.mark.parametrize("case", CASES)
def test_logits_losses_and_adams_state_match_float64(case, device):
    train, settings = CASES[case]
    record, rows = perturbed(task=train.task, **settings), np.arange(12).reshape(3, 4)
    config, model = record.config, any_model.build(record.config, record.weights).double()
    if config.n_heads:
        model.cfg.dtype = torch.float64
    parameters = {name: model.get_parameter(name) for name in record.weights}
    adam, losses = torch.optim.Adam(parameters.values(), 1e-4, weight_decay=config.weight_decay), []
    with left_as_computed():
        logits = torch.stack([answer_logits(model, config, row) for row in train.tokens[:4].tolist()]).detach().numpy()
        for batch in rows:
            adam.zero_grad()
            (loss := loss_of(model, config, train[batch])).backward()
            torch.nn.utils.clip_grad_norm_(parameters.values(), config.clip or np.inf)
            adam.step()
            losses.append(loss.item())

    has_native = device == "cpu" and not (kernel_fault() or packing.unsupported(config))
    for name in ["stacked", "hooked"] + ["native"] * has_native:
        engine = Choice(name, device).start([record], train)
        assert abs(engine.score(train.tokens[:4])[0] - logits).max() < 1e-5 * abs(logits).max(), name
        assert engine.advance(rows[None])[0] == pytest.approx(losses, rel=1e-5), name
        for key, first in engine.states()[0][1].items():
            expected = adam.state[parameters[key]]["exp_avg"].numpy()
            if not key.endswith("b_K"):  # it has no true gradient
                assert abs(first - expected).max() <= 3e-5 * abs(expected).max(), (name, key)


@pytest.mark.parametrize("shape", [TRANSFORMER, LSTM], ids=["transformer", "LSTM"])
def test_each_twin_of_a_stack_averages_over_its_own_tokens(shape):
    records = [perturbed(task="questions", init_seed=seed, **shape, **NEXT) for seed in range(2)]
    rows = np.arange(16).reshape(2, 2, 4)
    together = StackedEngine(records, QUESTIONS).advance(rows)
    for twin, record in enumerate(records):
        assert StackedEngine([record], QUESTIONS).advance(rows[[twin]])[0] == pytest.approx(together[twin], rel=1e-5)


@pytest.mark.parametrize("case", ["questions", "questions, next token", "questions, next token, LSTM"])
def test_a_stacked_step_on_words_stays_on_its_device(case):
    record = perturbed(task="questions", **CASES[case][1] | {"n_layers": 1})
    with FakeTensorMode(allow_non_fake_inputs=True):
        engine = StackedEngine([record] * 2, QUESTIONS, "meta")
        assert engine.take_step(torch.zeros(2, 8, dtype=torch.long, device="meta")).device.type == "meta"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (NEXT, "next tokens"),
        ({"task": COUNT}, "True and False"),
        ({"task": di.Task("two", "()", 40, answers=["(", ")"], max_output=3)}, "True and False"),
        ({"task": di.Task("shorter", "()", 38)}, "max_length of 40"),
    ],
)
def test_a_gpu_takes_a_torch_engine_for_what_the_cuda_kernel_cannot_train(settings, reason):
    assert gpu.unsupported(di.TwinConfig(n_heads=2)) is None
    choice, why = choose(di.TwinConfig(n_heads=2, **settings), "native", "cuda", None)
    assert choice == Choice("stacked", "cuda") and reason in why

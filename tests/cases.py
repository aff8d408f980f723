"""Models, data and checks that tests share."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import strategies

import dyckinterp as di
from dyckinterp.kernel import cpu
from dyckinterp.language.shipped_tasks.brackets.strings import CLOSE, OPEN
from dyckinterp.models import any_model
from dyckinterp.training.choice import Choice
from dyckinterp.training.first_state import new_record
from dyckinterp.training.order import Order
from dyckinterp.twins.twin_file import Recipe
from dyckinterp.twins.weights import checksum

ROOT = Path(__file__).parent.parent
ON_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SMALL = di.make_data(train_size=400, test_size=60)
EDGES = ["", "(", ")", "()", "()", ")(", "(" * 40, "()" * 20, "(" * 20 + ")" * 20, ")" * 15, "(" * 14, "(()" * 10 + ")"]
FIRST_SYMBOL_TWIN = "L1-H2-wd0-i0-s2"
NO_FORCED_INLINING = ["-Dalways_inline=", "-Dflatten=noinline"]
strings = strategies.text("()", max_size=40)
# If one of these changes, so does every twin: raise cpu.NUMERICS, and train the study again.
PINNED = {
    "L1-H2-wd0-i0-s0": "0947d2e5787e32e0",
    "L2-H4-wd0.01-i1-s2": "05c5aeece30f7dc8",
    "L3-H4-wd0.001-i2-s1-d48-b20": "579a833e934ac054",
    "lstm-L2-h64-wd0.001-i0-s0": "c2e1409ccd499d3b",
    "lstm-L3-h48-wd0.01-i1-s2-d80-b20-end": "b744d855d7f10d17",
}


def pinned_checksum(name, isa):
    config, train = di.TwinConfig.from_name(name), di.make_data().train
    engine = Choice("native", isa=isa).start([new_record(config, None)], train)
    engine.advance(Order(config.shuffle_seed, len(train)).rows(0, 240).reshape(1, -1, config.batch_size))
    return checksum(engine.states()[0][0])[:16]


def kernel_fault():
    try:
        cpu.library()
    except cpu.KernelMissing as error:
        return str(error)


def skip_without_kernel():
    if fault := kernel_fault():
        pytest.skip(fault, allow_module_level=True)


def all_strings(length):
    return ["".join(brackets) for brackets in itertools.product("()", repeat=length)]


def is_nested(string):
    while "()" in string:
        string = string.replace("()", "")
    return not string


def perturbed(scale=0.1, **config):
    """A record whose weights are moved off their initial values, since zero biases hide mistakes."""
    record = new_record(di.TwinConfig(**config), Recipe("own", ""))
    random = np.random.RandomState(record.config.init_seed + 1)
    record.weights = {
        name: (w + scale * random.normal(size=w.shape)).astype(np.float32) for name, w in record.weights.items()
    }
    return record


def random_model(**config):
    record = perturbed(0.2, **config)
    return any_model.build(record.config, record.weights)


def stock_logit_diff(model, texts, hooks=()):
    """From TransformerLens's own forward pass and hooks, on full rows of 42 tokens."""
    with torch.no_grad():
        logits = model.run_with_hooks(di.to_tokens(texts), fwd_hooks=list(hooks))
    return np.array([float(row[len(s) + 1, 1] - row[len(s) + 1, 0]) for row, s in zip(logits, texts, strict=True)])


def hooks_on(model):
    return sum(len(point._forward_hooks) for point in model.hook_dict.values())


def environment():
    return os.environ | {"PYTHONPATH": str(ROOT)}


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=300, **options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def checksums(folder):
    return dict(di.load_population(folder).table[["name", "sha256"]].to_numpy().tolist())


def planted_twin(decoy=3.0):
    """Says True when opening brackets lead on average, through embed → L0H0.v → L1H1.v → logits alone.

    Each feature is a pair of coordinates of opposite sign, so that LayerNorm's centring leaves it alone, and a large
    constant one keeps LayerNorm's scale nearly fixed. The decoy heads carry the same signal, louder, to a dead end.
    """
    record = new_record(di.TwinConfig(n_layers=2, n_heads=2, d_model=16), Recipe("own", ""))
    weights = {name: np.full_like(w, name.endswith(".w")) for name, w in record.weights.items()}
    constant, bracket, lead, answer, echo, dead_end = np.kron(np.eye(8), [1, -1])[:6]
    weights["embed.W_E"][:] = 30 * constant
    weights["embed.W_E"][[OPEN, CLOSE]] += [bracket, -bracket]
    wires = {(0, 0): (bracket, lead), (1, 1): (lead, answer), (0, 1): (bracket, decoy * echo), (1, 0): (echo, dead_end)}
    for (layer, head), (reads, writes) in wires.items():
        weights[f"blocks.{layer}.attn.W_V"][head, :, 0] = 5 * reads
        weights[f"blocks.{layer}.attn.W_O"][head, 0] = writes
    weights["unembed.W_U"][:, 1] = 200 * answer
    return any_model.build(record.config, weights)


def planted_pairs(count=200):
    """The clean strings lean toward `(`, and the corrupt ones toward `)`."""
    random = np.random.RandomState(0)
    return di.Pairs(*(["".join(random.choice(["(", ")"], 16, p=[p, 1 - p])) for _ in range(count)] for p in (0.8, 0.2)))

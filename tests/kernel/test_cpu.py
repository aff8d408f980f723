import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cases import EDGES, NO_FORCED_INLINING, PINNED, SMALL, perturbed, pinned_checksum, skip_without_kernel, strings
from hypothesis import example, given, strategies

from dyckinterp.kernel import cpu, packing
from dyckinterp.kernel.cpu import source
from dyckinterp.language.shipped_tasks.brackets.strings import ALPHABET
from dyckinterp.training.choice import Choice, choose
from dyckinterp.training.order import Order

skip_without_kernel()
ISAS = cpu.supported_isas()
SHAPE = cpu.Shape(5, 42, 2, 2, 16)
RECORD = perturbed(n_layers=2, n_heads=2, d_model=16)
LSTMS = [perturbed(arch="lstm", n_layers=2, hidden=16, readout=readout) for readout in ("last", "end")]


def arguments(**changes):
    state = packing.pack(SHAPE, RECORD.weights, RECORD.adam_first, RECORD.adam_second)
    data = {"tokens": ALPHABET.encode(EDGES), "labels": np.ones(len(EDGES), bool)}
    return {
        "isa": ISAS[0],
        "shape": SHAPE,
        "state": state,
        **data,
        "batch": 4,
        "step": 0,
        "lr": 1e-4,
        "weight_decay": 0,
    } | changes


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", PINNED)
def test_every_back_end_gives_the_pinned_bits(name, isa):
    assert (cpu.NUMERICS, pinned_checksum(name, isa)) == (1, PINNED[name])


def test_back_ends_agree_where_weight_decay_breeds_denormals():
    record = perturbed(1e-19, n_heads=2, d_model=16, weight_decay=1, lr=0.01)
    engines = [Choice("native", isa=isa).start([record], SMALL.train) for isa in ISAS]
    for engine in engines:
        engine.advance(Order(0, 400).rows(0, 16_000).reshape(1, -1, 8))
    assert len({engine.state.tobytes() for engine in engines}) == 1
    assert np.float32(1e-38) / np.float32(10) > 0  # the caller's floating-point mode is back


@pytest.mark.parametrize("record", [RECORD, *LSTMS], ids=lambda record: record.config.name)
@given(strategies.lists(strings, min_size=1, max_size=40))
def test_a_strings_score_does_not_depend_on_the_others(record, texts):
    shape = cpu.Shape.of(record.config)
    weights = packing.pack(shape, record.weights)[0]
    alone = [cpu.score(ISAS[0], shape, weights, ALPHABET.encode(text))[0] for text in texts]
    assert np.array_equal(cpu.score(ISAS[0], shape, weights, ALPHABET.encode(texts)), alone)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": cpu.Shape(5, 42, 3, 2, 16)}, "parameters does not fit the shape"),
        ({"shape": cpu.Shape(5, 42, 2, 2, 16, 0, 0, 1)}, "parameters does not fit the shape"),
        ({"shape": cpu.Shape(5, 42, 2, 0, 16)}, "heads must divide the width"),
        ({"shape": cpu.Shape(5, 42, 2, 4, 16)}, "parts of 8 or more"),
        ({"shape": cpu.Shape(5, 42, 2, 2, 16, 16)}, "an LSTM has no heads"),
        ({"shape": cpu.Shape(5, 42, 2, 0, 16, 8)}, "hidden size that is a multiple of 16"),
        ({"shape": cpu.Shape(5, 42, 2, 0, 16, 16)}, "parameters does not fit the shape"),
        ({"shape": cpu.Shape(5, 42, 2, 2, 2**32 + 16)}, "a dimension must be"),
        ({"shape": SHAPE._replace(vocabulary=257)}, "4 to 256 tokens"),
        ({"shape": SHAPE._replace(context=129), "tokens": np.zeros((12, 129), np.uint8)}, "2 to 128 tokens"),
        ({"state": np.zeros((3, 5), np.float32)}, "parameters does not fit the shape"),
        ({"state": arguments()["state"].astype(float)}, "contiguous writable float32"),
        ({"state": arguments()["state"][:, ::-1]}, "contiguous writable float32"),
        ({"tokens": np.full((12, 42), 3, np.uint8)}, "not START, symbols, END"),
        ({"tokens": ALPHABET.encode(EDGES)[:, :41]}, r"uint8 array of shape \(12, 42\)"),
        ({"labels": np.ones(3, bool)}, r"array of shape \(12,\)"),
        ({"labels": np.full(12, 7, np.uint8).view(bool)}, "a label is not 0 or 1"),
        ({"batch": 0}, "the batch size must be"),
        ({"batch": 5}, "do not make whole batches"),
        ({"batch": 13}, "do not make whole batches"),
        ({"step": -1}, "the step must be"),
        ({"lr": float("nan")}, "the learning rate must be"),
        ({"beta2": 1}, "beta2 must be"),
        ({"eps": 0}, "eps must be"),
        ({"clip": -1}, "clipping must be"),
        ({"isa": "mmx"}, "isa 'mmx' does not exist"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        cpu.train(**arguments(**changes))


@given(
    strategies.integers(0, 41),
    strategies.integers(0, 4) | strategies.integers(0, 255),
    strategies.sampled_from([0, np.nan, np.inf]),
)
@example(0, 0, np.nan)
@example(41, 2, 0)
@example(1, 255, 0)
def test_arbitrary_tokens_and_weights_are_refused_exactly_when_a_row_is_malformed(position, token, poison):
    given = arguments()
    given["tokens"][:, position], given["state"][0, ::7] = token, poison
    if all(re.match(rb"\x00[\x03\x04]*\x02", bytes(row)) for row in given["tokens"]):
        losses = cpu.train(**given)
        assert losses.shape == (3,) and np.isfinite(losses).all() == (poison == 0)
    else:
        with pytest.raises(ValueError, match="not START, symbols, END"):
            cpu.train(**given)


def test_a_stale_build_is_refused_and_the_sweep_says_why(monkeypatch):
    monkeypatch.setattr(source, "source_hash", lambda: "edited")
    monkeypatch.setattr(cpu, "library", cpu.library.__wrapped__)
    choice, reason = choose(RECORD.config, "auto", "cpu", None)
    assert choice.engine == "stacked" and "older source" in reason
    assert choose(LSTMS[0].config, "auto", "cpu", None) == (Choice("hooked"), reason)
    with pytest.raises(OSError, match="pip install -e"):
        choose(RECORD.config, "native", "cpu", None)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_the_kernel_is_clean_under_address_and_undefined_behaviour_sanitizers():
    flags = [*source.FLAGS, "-Og", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{source.FOLDER}"]
    flags += NO_FORCED_INLINING  # forced inlining makes the checks slow to compile
    subprocess.run(
        ["c++", *flags, *source.UNITS, Path(__file__).with_name("sanitize.cpp"), "-o", "sanitized"], check=True
    )
    result = subprocess.run(["./sanitized"], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{99 + 66 * (len(ISAS) - 1)} jobs\n", "")

"""What follows from a factor's declaration: its name, its flag, its axis, its column and its groups."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import ROOT
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.sweeps import grid
from dyckinterp.sweeps.options import resolve
from dyckinterp.twins.weights import initial_weights
from train.sweep import parser

DECLARATION = """
    warmup: int = factor("warm-up", Sets.EACH_STEP, 0, "steps of warm-up", prefix="warm", check=whole_number(0, 99))
    # fmt: on
"""
USES = """
import json
import dyckinterp as di
from dyckinterp.paper.evidence import Evidence
from dyckinterp.training.gpu_check import shape_to_check
from train.sweep import main, parser

main("--layers 1 --weight-decay 0 --init-seeds 0 --warmup 0 5 --examples 8 --out run".split())
pop = di.load_population("run")
table = pop.table.assign(id_acc=1.0, rule="MIXED", examples=1_000_000)
fork = pop[0].config.fork(8, warmup=7)
forks = table.assign(name=[fork.name, "other"], parent=[pop.names[0], None], forked_at=8)
found = {
    "help": "steps of warm-up (default: 0)" in " ".join(parser().format_help().split()),
    "names": pop.names,
    "read": di.TwinConfig.from_name(pop.names[1]).warmup,
    "column": pop.table["warmup"].tolist(),
    "selected": pop.where(warmup=5).names,
    "fork": [fork.name, di.TwinConfig.from_name(fork.name) == fork, "warmup" in di.stats.fate(forks)],
    "note": di.stats.means(table)["note"][0].split("; ")[-1],
    "families": di.stats.variance_components(table)["family"].unique().tolist(),
    "figure": di.plot.ood_by_depth(table).layout.title.subtitle.text,
    "settings": di.plot.ood_by_setting(table).layout.yaxis.ticktext,
    "paper's": Evidence(table).transformers["name"].tolist(),
    "checked on a GPU": shape_to_check(pop[1].config).warmup,
    "report": '<button type="button">warmup</button>' in open("run/report.html", encoding="utf-8").read(),
}
print(json.dumps(found))
"""


@pytest.mark.slow
def test_a_factor_that_is_declared_in_one_place_is_found_in_all():
    for package in ("dyckinterp", "train"):
        shutil.copytree(ROOT / package, Path("copy", package), ignore=shutil.ignore_patterns("experiments", "weights"))
    config = Path("copy/dyckinterp/twins/config.py")
    config.write_text(config.read_text().replace("\n    # fmt: on\n", DECLARATION))
    environment = os.environ | {"PYTHONPATH": str(Path("copy").absolute())}
    result = subprocess.run([sys.executable, "-c", USES], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    *printed, found = result.stdout.splitlines()
    assert any("warmup" in line and "EQUAL-COUNT" in line for line in printed)  # the heading of the closing table
    usual, other = "L1-H2-wd0-i0-s0", "L1-H2-wd0-i0-s0-warm5"
    assert json.loads(found) == {
        "help": True,
        "names": [usual, other],
        "read": 5,
        "column": [0, 5],
        "selected": [other],
        "fork": [f"{usual}_at8-warm7", True, True],
        "note": "pooled over warm-up",
        "families": ["warmup=0", "warmup=5", "pooled"],
        "figure": "Pooled over warm-up.",
        "settings": ["defaults", "warmup=5"],
        "paper's": [usual],
        "checked on a GPU": 5,
        "report": True,
    }


sizes = strategies.floats(1e-9, 100)
of_the_optimizer = strategies.fixed_dictionaries(
    {}, optional={"beta2": strategies.floats(0.001, 0.99999), "eps": sizes, "clip": strategies.none() | sizes}
)


@given(
    strategies.sampled_from(["learned", "none", "rotary"]),
    strategies.booleans(),
    strategies.sampled_from([1, 0.5, 4]),
    of_the_optimizer,
    of_the_optimizer,
)
def test_a_name_spells_every_factor(positions, attention_only, init_scale, first, later):
    twin = di.TwinConfig(n_heads=2, positions=positions, attention_only=attention_only, init_scale=init_scale, **first)
    for config in (twin, twin.fork(8, **later)):
        assert di.TwinConfig.from_name(config.name) == config


def test_the_words_of_a_name_are_fixed():
    twin = di.TwinConfig(n_heads=2, positions="none", attention_only=True, init_scale=4, beta2=0.99, eps=1e-4, clip=1)
    assert twin.name == "L1-H2-wd0-i0-s0-nopos-attnonly-init4-beta0.99-eps0.0001-clip1"
    assert twin.fork(8, clip=None, shuffle_seed=3).name == f"{twin.name}_at8-s3-noclip"


@pytest.mark.parametrize("changes", [{"positions": "none"}, {"positions": "rotary"}, {"attention_only": True}])
def test_the_weights_that_remain_start_as_in_the_usual_twin(changes):
    usual, ours = (initial_weights(di.TwinConfig(n_layers=2, n_heads=2, **more)) for more in ({}, changes))
    if changes == {"positions": "none"}:
        assert not ours.pop("pos_embed.W_pos").any()
    assert len(ours) < len(usual) and all(np.array_equal(weight, usual[name]) for name, weight in ours.items())


@pytest.mark.parametrize("shape", [{"n_heads": 2}, {"arch": "lstm", "hidden": 8}])
def test_the_init_scale_leaves_biases_and_gains_alone(shape):
    usual, scaled = (initial_weights(di.TwinConfig(**shape, init_scale=scale)) for scale in (1, 4))
    for name, weight in usual.items():
        is_matrix = weight.ndim > 1 and ".b_" not in name
        assert np.array_equal(scaled[name], 4 * weight if is_matrix else weight), name


def endings(options):
    stem = {"layers": 1, "weight_decay": 0, "init_seeds": 0}
    return [config.name.replace("-wd0-i0-s0", "") for config in grid.twins_of(resolve(stem | options))]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--positions learned none --clip 1", ["L1-H2-clip1", "L1-H2-nopos-clip1"]),
        ("--clip none 1", ["L1-H2", "L1-H2-clip1"]),
        ("--attention-only", ["L1-H2-attnonly"]),
        ("--attention-only False true", ["L1-H2", "L1-H2-attnonly"]),
        ("--attention-only 0 1", ["L1-H2", "L1-H2-attnonly"]),
        ("--d-model 32 64 --batch-size 64", ["L1-H2-b64", "L1-H2-d32-b64"]),
        ("--d-model 32 --d-model 16", ["L1-H2-d16", "L1-H2-d32"]),
        ("--arch lstm transformer --positions none rotary", ["L1-H2-nopos", "L1-H2-rotary", "lstm-L1-h128"]),
    ],
)
def test_flags_make_the_grid(flags, expected):
    assert endings(vars(parser().parse_args(flags.split()))) == expected


def test_a_config_file_and_python_can_both_say_no_clipping():
    Path("my.toml").write_text('clip = ["none", 1]\nattention_only = true')
    expected = ["L1-H2-attnonly", "L1-H2-attnonly-clip1"]
    assert endings({"config": "my.toml"}) == endings({"clip": [None, 1.0], "attention_only": np.True_}) == expected
    assert endings({"config": "my.toml", "clip": None}) == expected[:1]


def test_none_ends_a_parents_clipping_and_silence_keeps_it():
    parent = di.TwinConfig(n_heads=2, clip=1)
    for options, clip in (({"clip": None}, None), ({}, 1)):
        (fork,) = grid.forks_of(resolve({"fork": parent.name, "at": 8, "shuffle_seeds": 1} | options), [parent])
        assert fork.clip == clip


def test_a_transformers_config_can_be_turned_into_an_lstms():
    lstm = dataclasses.replace(di.TwinConfig(n_heads=2), arch="lstm", n_heads=None, hidden=16, readout="last")
    assert lstm == di.TwinConfig(arch="lstm", hidden=16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positions": "rotery"}, "Did you mean 'rotary'"),
        ({"positions": [None]}, "must be one of its values, not None"),
        ({"positions": None}, "not None. Valid: 'learned', 'none'"),
        ({"positions": "rotary", "d_model": 6}, "odd size"),
        ({"attention_only": "maybe"}, "true or false"),
        ({"beta2": 1}, "beta2 must be a number from 0 to 0.999999"),
        ({"eps": 0}, "eps must be"),
        ({"clip": 0}, "clipping must be"),
        ({"clip": False}, "clipping must be"),
        ({"init_scale": float("nan")}, "init scale must be"),
        ({"arch": "lstm", "attention_only": True}, "--attention-only is for --arch transformer"),
    ],
)
def test_a_bad_value_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        endings(options)


@pytest.mark.parametrize("options", [{"positions": "none"}, {"init_scale": 2}, {"attention_only": True}])
def test_a_fork_cannot_change_its_network_or_its_start(options):
    with pytest.raises(ValueError, match="--fork already decides"):
        di.fork("L1-H2-wd0-i0-s0", at=8, **options)

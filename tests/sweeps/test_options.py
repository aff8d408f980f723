"""Options, grids and shards: all that is decided before training."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies

from dyckinterp.sweeps import grid
from dyckinterp.sweeps.options import resolve
from dyckinterp.twins.config import TwinConfig
from train.sweep import main, parser

PAPER = grid.twins_of(resolve({"preset": "paper"}))


def test_presets_have_the_papers_sizes():
    assert [len(grid.twins_of(resolve({"preset": name}))) for name in ("quick", "paper", "paper-lstm")] == [8, 270, 180]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {(0, 0), (1, 1)}),
        ({"init_seeds": range(15)}, {(seed, seed) for seed in range(15)}),
        ({"arch": "lstm", "preset": "quick", "init_seeds": 7.0}, {(7, 7)}),
        ({"shuffle_seeds": 0}, {(0, 0), (1, 0)}),
        ({"config": "my.toml"}, {(0, 5), (1, 5)}),
        ({"preset": "paper", "init_seeds": 4}, {(4, 0), (4, 1), (4, 2)}),
        ({"twins": "L1-H2-wd0-i3-s0"}, {(3, 0)}),
    ],
)
def test_a_twins_shuffle_seed_is_its_init_seed_unless_some_are_named(options, expected):
    Path("my.toml").write_text("shuffle-seeds = 5")
    assert {(config.init_seed, config.shuffle_seed) for config in grid.twins_of(resolve(options))} == expected


def test_a_fork_keeps_its_parents_order():
    parent = TwinConfig(n_heads=2, init_seed=3, shuffle_seed=1)
    assert grid.forks_of(resolve({"fork": parent.name, "at": 8}), [parent]) == [parent.fork(8)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_the_file_which_overrides_the_preset(encoding):
    Path("my.toml").write_bytes(
        'preset = "paper"\r\nlayers = 2\r\nweight-decay = [0, 0.0, 0e0]\r\nexamples = 1e3\r\n'.encode(encoding)
    )
    options = resolve({"config": "my.toml", "layers": [3], "init_seeds": 4})
    assert [config.name for config in grid.twins_of(options)] == [
        f"L3-H{h}-wd0-i4-s{s}" for h in (2, 4) for s in range(3)
    ]
    assert options.examples == 1000


@given(strategies.integers(1, 40))
def test_shards_are_disjoint_complete_and_of_about_equal_cost(shards):
    parts = grid.split(PAPER[::-1], shards)
    assert sorted(config.name for part in parts for config in part) == sorted(config.name for config in PAPER)
    assert np.ptp([sum(map(grid.cost, part)) for part in parts]) <= max(map(grid.cost, PAPER))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--heads 3", "3 heads do not divide the width 64"),
        ("--lr -1", "learning rate"),
        ("--weight-decay -1e-3", "weight decay"),
        ("--optimizer adamw --weight-decay 0.0002", "would do nothing"),
        ("--optimizer adamw --lr 1e-5", "or above 0.003"),
        ("--hidden 256", "is for --arch lstm"),
        ("--preset paper-lstm --heads 2", "is for --arch transformer"),
        ("--data ~nobody-of-that-name/x.csv", "x.csv"),
        ("--lr nan", "learning rate"),
        ("--weight-decay inf", "weight decay"),
        ("--layers 1.5", "whole number"),
        ("--examples 0", "--examples"),
        ("--eval-every 1", "limit"),
        ("--layer 1", "unrecognized arguments: --layer"),
        ("--preset papr", "Did you mean 'paper'"),
        ("--config typo.toml", "'layer' does not exist"),
        ("--config broken.toml", "line 1"),
        ("--config absent.toml", "absent.toml"),
        ("--device abacus", "not a device"),
        ("--device mps --engine native", "runs on cpu and cuda"),
        ("--device cpu cuda", "several GPUs"),
        ("--slurm gpus=1 --isa portable", "--isa is for the CPU"),
        ("--slurm gpus=1 --device cuda:0,cuda:1", "one GPU"),
        pytest.param(
            "--device cuda",
            "cuda is not available",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU"),
        ),
        ("--shard 3/3", "count from 0"),
        ("--twins L1", "not a twin's name"),
        ("--twins L1-H2-wd0-i0-s0 --layers 2", "only one of them"),
        ("--d-model 4096", "parameters; the limit"),
        ("--data absent.csv", "absent.csv"),
        ("--out typo.toml/run", "typo.toml"),
        ("--slurm nodes=2", "'nodes' does not exist"),
        ("--slurm time=1:00:00", "minutes"),
        ("--slurm time=1", "from 2 to"),
        ("--out=", "path is empty"),
        ("--slurm --device cuda", "gpus=1"),
        (
            f"--init-seeds {' '.join(map(str, range(200)))} --shuffle-seeds {' '.join(map(str, range(200)))}",
            "limit is 100,000",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_bad_input_gets_one_line_and_writes_nothing(flags, message, capsys):
    Path("typo.toml").write_text("layer = 1")
    Path("broken.toml").write_text("layers = = 1")
    with pytest.raises(SystemExit) as caught:
        raise SystemExit(main(flags.split()))
    error = capsys.readouterr().err
    assert caught.value.code and message in error and error.count("\n") == 1
    assert not Path("runs").exists()


@pytest.mark.parametrize("options", [{"init_seeds": range(10**20)}, {"lr": 10**400}, {"layers": np.array(0)}])
def test_outlandish_arguments_are_value_errors(options):
    with pytest.raises(ValueError, match=r"limit|must be"):
        grid.twins_of(resolve(options))


def test_slurm_flags_override_the_files_table_key_by_key():
    Path("my.toml").write_text('[slurm]\npartition = "cpu"\nshards = 9')
    assert resolve({"config": "my.toml", "slurm": ["shards=2"]}).slurm == {"partition": "cpu", "shards": "2"}
    assert resolve({"config": "my.toml"} | vars(parser().parse_args(["--no-slurm"]))).slurm is None


def test_only_the_studys_recipe_goes_to_the_regrown_folder():
    twins = {"twins": "L1-H2-wd0-i0-s0"}
    assert resolve(twins).out.name == "regrown"
    assert {resolve(twins | more).out.name for more in ({"lengths": "paper"}, {"engine": "hooked"})} == {"twins"}


@given(strategies.floats(1e-5, 1e-3))
def test_adamws_decay_is_refused_just_where_torch_would_leave_the_weights_alone(decay):
    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.zeros(1)
    torch.optim.AdamW([weight], lr=1e-4, weight_decay=decay).step()
    with pytest.raises(ValueError, match="would do nothing") if weight.item() == 1 else nullcontext():
        assert len(grid.twins_of(resolve({"optimizer": "adamw", "weight_decay": decay}))) == 4


def test_a_grid_of_both_optimizers_holds_the_twin_without_decay_once():
    def settings(optimizer):
        twins = grid.twins_of(resolve({"optimizer": optimizer, "layers": 1, "init_seeds": 0}))
        return [(config.optimizer, config.weight_decay) for config in twins]

    assert settings(["adam", "adamw"]) == [("adam", 0), ("adam", 0.001), ("adamw", 0.001)]
    assert settings("adamw") == [("adamw", 0), ("adamw", 0.001)]


def test_a_flag_overrides_what_the_file_says_in_another_way():
    Path("grid.toml").write_text("layers = 3\nexamples = 80")
    Path("named.toml").write_text('twins = "L1-H2-wd0-i0-s0"')
    assert resolve({"config": "grid.toml", "twins": "L1-H2-wd0-i0-s0"}).given == {"twins", "examples"}
    assert resolve({"config": "named.toml", "layers": 2}).given == {"layers"}


def test_a_file_in_another_encoding_is_refused_unless_only_a_comment_shows_it():
    Path("my.toml").write_bytes("# café\nexamples = 80".encode("latin-1"))
    assert resolve({"config": "my.toml"}).examples == 80
    for content in ('out = "café"'.encode("latin-1"), "examples = 80".encode("utf-16-le")):
        Path("my.toml").write_bytes(content)
        with pytest.raises(ValueError, match="Save the file as UTF-8"):
            resolve({"config": "my.toml"})


def test_a_repeated_flag_adds_its_values():
    assert parser().parse_args(["--lr", "0.1", "--lr", "0.2"]).lr == [0.1, 0.2]


def test_a_dry_run_lists_twins_time_and_disk_and_writes_nothing(capsys):
    assert main(["--dry-run", "--layers", "1"]) == 0
    shown = capsys.readouterr().out
    assert shown.count("L1-H2-") == 4 and "Expect about" in shown and "MB of disk" in shown
    assert not Path("runs").exists()


def test_a_twins_name_stands_for_its_tasks_usual_examples():
    name = "questions_L2-H4-wd0-i0-s0-lr0.001-clip1"
    by_name = resolve({"twins": name})
    assert by_name.examples == resolve({"task": "questions"}).examples == 300_000
    assert by_name.out.parts[-2:] == ("regrown", "questions")
    assert resolve({"twins": "L1-H2-wd0-i0-s0"}).examples == 1_000_000

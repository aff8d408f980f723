"""`python -m train.sweep`: train a population of twins. The same command resumes."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from dyckinterp.commands import shell
from dyckinterp.sweeps.run import run_sweep


def number(text: str) -> float:
    """Counts may be written 1e6 or 1_000_000; what must be whole is checked later."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def parser() -> shell.Parser:
    result = shell.Parser(
        prog="python -m train.sweep",
        description="Train a population of twins. The same command resumes; more seeds or examples extend it. "
        "Flags override the config file, which overrides the preset.",
        argument_default=argparse.SUPPRESS,
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    numbers: dict[str, Any] = {**several, "type": number, "metavar": "N"}
    one: dict[str, Any] = {"type": number, "metavar": "N"}

    add = result.add_argument
    add("--preset", metavar="NAME", help="quick (the default: 8 twins), paper (270) or paper-lstm (180)")
    add("--config", metavar="FILE", help="a TOML file whose keys are these flags")
    add("--out", metavar="DIR", help="the run folder (default: runs/PRESET, or runs/regrown with --twins)")
    add("--dry-run", action="store_true", help="list the twins, time and disk to expect, and stop")
    add("--no-report", action="store_true", help="do not write report.html")
    add("--quiet", action="store_true", help="print only warnings and errors")

    add = result.add_argument_group("twins: every combination is trained").add_argument
    add("--arch", **several, metavar="NAME", help="transformer, lstm")
    add("--layers", **numbers, help="depths")
    add("--heads", **numbers, help="head counts of transformers")
    add("--hidden", **numbers, help="hidden sizes of LSTMs")
    add("--weight-decay", **numbers, help="coupled L2, as in torch.optim.Adam")
    add("--init-seeds", **numbers, help="seeds of the initial weights")
    add("--shuffle-seeds", **numbers, help="seeds of the data order")
    add("--twins", **several, metavar="NAME", help="these twins instead of a grid, such as L1-H2-wd0-i0-s0")

    add = result.add_argument_group("training").add_argument
    add("--lr", **one, help="learning rate (default: 0.0001)")
    add("--batch-size", **one, help="default: 8")
    add("--d-model", **one, help="width, or an LSTM's embedding size (default: 64)")
    add("--readout", metavar="WHERE", help="where an LSTM is read: last (the last padded position; default) or end")
    add("--examples", **one, help="examples a twin sees in all (default: 1000000)")
    add("--eval-every", **one, help="examples between rows of history (default: 5000)")
    add("--snapshot-every", **one, help="examples between kept copies of the weights (default: none)")
    add("--lengths", metavar="NAME", help="string lengths: released (the authors' code; default) or paper (their text)")
    add("--data", metavar="FILE", help="your own table, with string, label and split columns; or a run folder")

    add = result.add_argument_group("hardware").add_argument
    add("--engine", metavar="NAME", help="auto (default), native, stacked or hooked")
    add("--isa", metavar="NAME", help="the native back end: avx512, avx2, neon or portable (default: the fastest)")
    add(
        "--device",
        nargs="+",
        metavar="DEV",
        help="cpu, cuda, several GPUs (cuda:0 cuda:1) or another torch device. The default, auto, takes GPUs only "
        "where they give the same twins sooner",
    )
    add("--workers", **one, help="processes on each device (default: one a core, or one a GPU)")
    add("--stack-size", **one, help="twins that the stacked engine trains at once")
    add("--shard", metavar="I/N", help="train only part I of N, counting from 0")
    add(
        "--slurm",
        nargs="*",
        metavar="KEY=VALUE",
        help="submit shards as a job array. Keys: shards, partition, time, cpus, gpus, mem_gb, account, qos, "
        "constraint, wait, cluster",
    )
    add(
        "--no-slurm", dest="slurm", action="store_false", help="train here, whatever the config or an earlier flag says"
    )
    return result


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    return shell.run(lambda: run_sweep(**options))


if __name__ == "__main__":
    sys.exit(main())

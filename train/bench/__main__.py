"""`python -m train.bench`: measures this machine. Run it with nothing else running."""

import sys
from collections.abc import Sequence
from importlib import import_module

from dyckinterp import checks
from dyckinterp.commands import shell

PARTS = {
    "engines": "a training step on every engine, beside the baselines (the default; 1 minute)",
    "sweeps": "scoring and saving, worker memory, and two workers against one (about 5 minutes)",
    "probing": "ablate, localize, predict, map and the report (about 5 minutes)",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = shell.Parser(prog="python -m train.bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="; ".join(f"{k}: {v}" for k, v in PARTS.items()))
    parser.add_argument(
        "--device", default="cpu", help="also time the engines on this device and, on cuda, the paper's sweep"
    )
    options = parser.parse_args(arguments)

    def run() -> None:
        for part in [checks.one_of("the part", part, PARTS) for part in options.parts or ["engines"]]:
            module = import_module(f"train.bench.{part}")
            module.run(options.device) if part == "engines" else module.run()

    return shell.run(run)


if __name__ == "__main__":
    sys.exit(main())

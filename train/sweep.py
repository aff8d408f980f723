"""`python -m train.sweep`: train a population of twins. The same command resumes."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import dyckinterp as di
from dyckinterp.commands import shell


def parser() -> shell.Parser:
    """A flag for each field of `Options`. Only the flags that are given reach the sweep, so a config file can count."""
    from dyckinterp.sweeps.options import flag_of, flags

    result = shell.Parser(
        prog="python -m train.sweep",
        description="Train a population of twins. The same command resumes; more seeds or examples extend it. "
        "Flags override the config file, which overrides the preset.",
        argument_default=argparse.SUPPRESS,
    )
    result.add_argument("--config", metavar="FILE", help="a TOML file whose keys are these flags")
    groups: dict[str | None, Any] = {None: result}
    for field in flags():
        declared = dict(field.metadata)
        title, flag = declared.pop("group"), declared.pop("flag", flag_of(field.name))
        if title not in groups:
            groups[title] = result.add_argument_group(title)
        groups[title].add_argument(flag, dest=field.name, **declared)
    groups[title].add_argument(
        "--no-slurm", dest="slurm", action="store_false", help="train here, whatever the config or an earlier flag says"
    )
    return result


def main(arguments: Sequence[str] | None = None) -> int:
    def sweep() -> None:
        options = vars(parser().parse_args(arguments))  # first, so that --help need not wait for the rest to import
        di.run_sweep(**options)

    return shell.run(sweep)


if __name__ == "__main__":
    sys.exit(main())

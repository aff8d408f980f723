"""`python -m train.sweep`: train a population of twins. The same command resumes."""

import argparse
import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import dyckinterp as di
from dyckinterp.commands import shell

if TYPE_CHECKING:  # NumPy is imported only once Ctrl-C is handled
    from dyckinterp.twins.factors import Factor


class _AddOrSwitchOn(argparse.Action):
    """Adds a flag's values to the earlier ones. The flag alone adds True."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, []), *(values or [True])])


def _declaration(factor: "Factor") -> dict[str, Any]:
    """How argparse reads a factor's flag."""
    from dyckinterp.sweeps.options import TWINS_GROUP, number

    def number_or_none(text: str) -> float | None:
        return None if text.lower() == "none" else number(text)

    declared: dict[str, Any] = {"group": TWINS_GROUP, "help": factor.help, "nargs": "+", "action": "extend"}
    if factor.text_pattern:
        declared["metavar"] = "TEXT"
    elif factor.words is None:
        declared |= {"type": number_or_none if factor.can_be_off else number, "metavar": "N"}
    else:
        declared |= {"metavar": "NAME", "help": f"{factor.help}: {', '.join(map(str, factor.words)).lower()}"}
    if isinstance(factor.default, bool):
        declared |= {"nargs": "*", "action": _AddOrSwitchOn, "metavar": "BOOL"}
    if not factor.in_paper_grid:
        declared["help"] += f" (default: {factor.in_words(factor.default).lower()})"
    return declared


def parser(
    prog: str = "python -m train.sweep",
    description: str = "Train a population of twins. The same command resumes; more seeds or examples extend it.",
    without: Collection[str] = (),
) -> shell.Parser:
    """A flag for each factor and option. Only the flags that are given reach the sweep, so a config file can count."""
    from dyckinterp.sweeps.options import AXES, flag_of, flags

    result = shell.Parser(
        prog=prog,
        description=f"{description} Flags override the config file, which overrides the preset.",
        argument_default=argparse.SUPPRESS,
    )
    result.add_argument("--config", metavar="FILE", help="a TOML file whose keys are these flags")
    groups: dict[str | None, Any] = {None: result}
    for key, declared in ({key: _declaration(factor) for key, factor in AXES.items()} | flags()).items():
        if key in without:
            continue
        title, flag = declared.pop("group"), declared.pop("flag", flag_of(key))
        if title not in groups:
            groups[title] = result.add_argument_group(title)
        groups[title].add_argument(flag, dest=key, **declared)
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

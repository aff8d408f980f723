"""How a sweep ends: the table of rules, the derived files, and any checksums to compare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dyckinterp.config import TwinConfig, spell
from dyckinterp.files import write_csv
from dyckinterp.rules import LABELS
from train.options import Options

if TYPE_CHECKING:
    import pandas as pd

    from dyckinterp.population import Population


def rule_table(table: pd.DataFrame) -> str:
    """Twins of each rule, by depth and weight decay."""
    import pandas as pd

    rows = [
        {"arch": arch, "layers": layers, "weight decay": spell(decay), "twins": len(cell)}
        | {rule: int((cell["rule"] == rule).sum()) for rule in LABELS}
        | {"mean ID": cell["id_acc"].mean(), "mean OOD": cell["ood_acc"].mean()}
        for (arch, layers, decay), cell in table.groupby(["arch", "n_layers", "weight_decay"], sort=False)
    ]
    shown = pd.DataFrame(rows).sort_values(["arch", "layers"], ascending=[False, True], kind="stable")
    if set(table["arch"]) == {"transformer"}:
        shown = shown.drop(columns="arch")
    return shown.to_string(index=False, float_format="{:.3f}".format)


def conclude(population: Population, configs: Sequence[TwinConfig], options: Options) -> None:
    def say(text: str) -> None:
        if not options.quiet:
            print(text, flush=True)

    for reason in population.left_out:
        say(f"Left out: {reason}")
    if not len(population):
        return
    table = population.table
    write_csv(table, options.out / "twins.csv")
    if table["finished"].any():
        say(f"\n{rule_table(table[table['finished']])}\n")
    if unfinished := int((~table["finished"]).sum()):
        say(
            f"Not counted, since their training is unfinished: {unfinished} of the folder's {len(table)} twins."
        )

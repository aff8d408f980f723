"""One offline page that explains a run."""

import os
from collections.abc import Iterable
from pathlib import Path

from dyckinterp import checks, plot
from dyckinterp.errors import BadValue
from dyckinterp.files import PathLike, as_path, write_csv, write_whole
from dyckinterp.population.loading import load_population
from dyckinterp.population.population import Population
from dyckinterp.report import content, page


def write_report(
    twins: Population | PathLike, path: PathLike | None = None, *, export: str | Iterable[str] = ()
) -> Path:
    """Write one offline page that explains a run, and return its path.

    Args:
        twins: A Population, or a run folder.
        path: Where to write it. The default is the folder's `report.html` or, for a selection of its twins,
            `selection.html`. A population without a folder has its page in the current directory.
        export: Any of `"csv"`, `"svg"` and `"png"`. The tables or figures then also go into the folder `<page>-files`.
            Images need the `images` extra.
    """
    formats = checks.some_of("the export format", export, ("csv", "svg", "png"))
    if not isinstance(twins, Population | str | os.PathLike):
        raise BadValue(
            f"a report needs a Population or a run folder, not a {type(twins).__name__}, since it shows the twins' "
            "histories and answers too. To report on the rows of a table, pass pop[table['name'].tolist()]. For models "
            "that were trained elsewhere, use Population.from_answers."
        )
    population = twins if isinstance(twins, Population) else load_population(twins, skip_damaged=True)
    if not len(population):
        raise BadValue(f"there are no twins in {population.title or 'this population'} to report on.")
    whole = len(population) == population.total
    default = (population.folder or Path()) / ("report.html" if whole else "selection.html")
    target = (default if path is None else as_path(path)).absolute()

    built = content.build(population)
    write_whole(target, page.render(built).encode(errors="replace"))
    files = target.with_name(f"{target.stem}-files")
    if whole and path is None and population.folder is not None:
        write_csv(built.tables["twins"], population.folder / "twins.csv")
    for kind in formats:
        if kind == "csv":
            for name, table in built.tables.items():
                write_csv(table, files / f"{name}.csv")
        else:
            for name, figure in built.figures.items():
                plot.save(figure, files / f"{name}.{kind}")
    return target

"""One offline page that explains a run."""

from collections.abc import Iterable
from pathlib import Path

from dyckinterp import checks, plot
from dyckinterp.files import PathLike, as_path, write_csv, write_whole
from dyckinterp.population.loading import load_population
from dyckinterp.population.population import Population
from dyckinterp.report import content, page


def write_report(
    twins: Population | PathLike, path: PathLike | None = None, *, export: str | Iterable[str] = ()
) -> Path:
    """Write the report on a population or a run folder, by default to its `report.html`. Returns the path.

    That on a selection of twins goes to `selection.html` instead, and leaves the run's own files alone.

    `export` may hold `"csv"`, `"svg"` and `"png"`: the tables or figures then go into the folder
    `<page>-files` too. Images need the `images` extra.
    """
    formats = checks.some_of("the export format", export, ("csv", "svg", "png"))
    population = twins if isinstance(twins, Population) else load_population(twins, skip_damaged=True)
    if not len(population):
        raise ValueError(f"there are no twins in {population.title or 'this population'} to report on.")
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

"""`python -m dyckinterp`, with its commands `analyze`, `report` and `export`."""

import shlex
import sys
from collections.abc import Sequence
from typing import Any

import dyckinterp as di
from dyckinterp import checks
from dyckinterp.commands import shell
from dyckinterp.errors import BadValue
from dyckinterp.files import as_path


def main(arguments: Sequence[str] | None = None) -> int:
    parser = shell.Parser(prog="python -m dyckinterp", description="Analyse, report on or export twins.")
    commands = parser.add_subparsers(dest="command", required=True)
    analyze = commands.add_parser(
        "analyze", help="store every twin's head scores, ablation effects and localization; resumes"
    )
    analyze.add_argument("folder", metavar="DIR")
    analyze.add_argument(
        "--also",
        nargs="+",
        default=(),
        metavar="TABLE",
        help="further tables to store: circuits, edges, verification, exactness, programs, attention_ablation, "
        "id_features, interchange or flips",
    )
    analyze.add_argument(
        "--at",
        nargs="+",
        type=_point,
        metavar="N",
        help="store the same tables after these numbers of examples too, or at every snapshot with `all`",
    )
    analyze.add_argument("--task", metavar="FILE", help="your own task, which circuits, verification and programs need")
    analyze.add_argument("--workers", type=int, metavar="N", help="processes (default: one a core)")
    analyze.add_argument("--device", default="cpu", metavar="DEV", help="a torch device (default: cpu)")
    report = commands.add_parser("report", help="write report.html and twins.csv")
    report.add_argument(
        "folder", nargs="?", metavar="DIR", help="a run folder, or an experiment such as `adamw` (default: the study)"
    )
    report.add_argument("--task", metavar="FILE", help="your own task, if its docstrings have changed since the sweep")
    report.add_argument("--out", metavar="FILE", help="where to write the page (default: DIR/report.html)")
    report.add_argument(
        "--export", nargs="+", default=(), metavar="FORMAT", help="csv, svg or png files too, beside the page"
    )
    export = commands.add_parser("export", help="write Hugging Face folders, which open without dyckinterp; resumes")
    export.add_argument(
        "source", metavar="TWINS", help="a run folder, a twin's file or name, `study`, or an experiment such as `adamw`"
    )
    export.add_argument("out", metavar="FOLDER", help="a new or empty folder")
    options = parser.parse_args(arguments)

    def run() -> None:
        if options.command == "export":
            print(f"Exported to {di.export(_twins_in(options.source), options.out)}")
            return
        population = _shipped(options.folder) if options.command == "report" else None
        if population is None:
            population = di.load_population(options.folder, skip_damaged=True, task=options.task)
        for reason in population.left_out:
            print(f"Left out: {reason}", file=sys.stderr)
        if not len(population):
            raise BadValue(f"there are no twins in {options.folder} yet. Run a sweep into it first.")
        if options.command == "analyze":
            at = "all" if "all" in (options.at or ()) else options.at
            di.analyze(population, also=options.also, at=at, workers=options.workers, device=options.device)
            command = f"python -m dyckinterp report {shlex.quote(str(population.folder))}"
            print(f"Analysed {checks.count(len(population), 'twin')}. `{command}` now shows it.")
        else:
            print(f"Report: {di.write_report(population, options.out, export=options.export)}")

    return shell.run(run)


def _point(text: str) -> Any:
    """A number such as 50000 or 5e4. What is no number is left for `analyze` to judge."""
    try:
        return float(text)
    except ValueError:
        return text


def _shipped(name: str | None) -> Any:
    """The study or an experiment of this name, unless it is the name of a file or a folder too."""
    from dyckinterp.population import shipped

    if name not in ("study", *shipped.EXPERIMENTS) or as_path(name).exists():
        return None
    return di.load_population() if name == "study" else di.load_study(name)


def _twins_in(source: str) -> Any:
    from dyckinterp.population import shipped

    path = as_path(source)
    if path.exists():
        return di.load_population(path) if path.is_dir() else di.load(path)
    return _shipped(source) or shipped.listed([source]).get(source) or di.load(source)

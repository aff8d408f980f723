"""`python -m dyckinterp analyze DIR` and `python -m dyckinterp report DIR`."""

import shlex
import sys
from collections.abc import Sequence

import dyckinterp as di
from dyckinterp import checks
from dyckinterp.commands import shell


def main(arguments: Sequence[str] | None = None) -> int:
    parser = shell.Parser(prog="python -m dyckinterp", description="Analyse a run folder, and report on it.")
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
        help="circuits (which the report then shows), verification, attention_ablation, id_features or interchange",
    )
    analyze.add_argument("--workers", type=int, metavar="N", help="processes (default: one a core)")
    analyze.add_argument("--device", default="cpu", metavar="DEV", help="a torch device (default: cpu)")
    report = commands.add_parser("report", help="write report.html and twins.csv")
    report.add_argument("folder", nargs="?", metavar="DIR", help="a run folder (default: the shipped study)")
    report.add_argument("--out", metavar="FILE", help="where to write the page (default: DIR/report.html)")
    report.add_argument(
        "--export", nargs="+", default=(), metavar="FORMAT", help="csv, svg or png files too, beside the page"
    )
    options = parser.parse_args(arguments)

    def run() -> None:
        population = di.load_population(options.folder, skip_damaged=True)
        for reason in population.left_out:
            print(f"Left out: {reason}", file=sys.stderr)
        if not len(population):
            raise ValueError(f"there are no twins in {options.folder} yet. Run a sweep into it first.")
        if options.command == "analyze":
            di.analyze(population, also=options.also, workers=options.workers, device=options.device)
            command = f"python -m dyckinterp report {shlex.quote(str(population.folder))}"
            print(f"Analysed {checks.count(len(population), 'twin')}. `{command}` now shows it.")
        else:
            print(f"Report: {di.write_report(population, options.out, export=options.export)}")

    return shell.run(run)

"""`python -m train.bench`: measures this machine. Run it with nothing else running."""

import sys
from collections.abc import Sequence

from dyckinterp import checks
from dyckinterp.commands import shell

PARTS = {
    "engines": "a training step on every engine, beside the baselines (the default; 2 minutes)",
    "factors": "a step of the CPU kernel with each factor changed (under a minute)",
    "tasks": "a step on each shipped task, and drawing its data (about a minute)",
    "objectives": "a step under each objective, beside stock TransformerLens and any JAX (a few minutes)",
    "sweeps": "scoring and saving, worker memory, and two workers against one (about 8 minutes)",
    "probing": "the analyses, beside stock TransformerLens hooks, and the report (about 10 minutes)",
    "answers": "a population of 1,000 models from their answers to 30,000 items, and its report (about a minute)",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = shell.Parser(prog="python -m train.bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="; ".join(f"{k}: {v}" for k, v in PARTS.items()))
    parser.add_argument(
        "--device", default="cpu", help="also time the engines on this device and, on cuda, the paper's sweep"
    )
    parser.add_argument("--write", action="store_true", help="run every part, and put the table in docs/performance.md")
    options = parser.parse_args(arguments)

    def run() -> None:
        from train.bench import answers, probing, steps, sweeps, table

        runs = {"engines": lambda: steps.engines(options.device), "factors": steps.factors, "tasks": steps.tasks}
        runs |= {"objectives": steps.objectives, "sweeps": sweeps.run, "probing": probing.run, "answers": answers.run}
        parts = checks.some_of("the part", options.parts, PARTS) or ["engines"]
        rows = []
        print(table.heading())
        for part in PARTS if options.write else parts:
            for row in runs[part]():
                print(row, flush=True)
                rows.append(row)
        if options.write:
            table.write(rows)

    return shell.run(run)


if __name__ == "__main__":
    sys.exit(main())

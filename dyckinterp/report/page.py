"""Turns a report's content into HTML. Jinja escapes every value, so users' text stays text."""

import base64
import inspect
import json
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from plotly.offline import get_plotlyjs

from dyckinterp.files import as_csv
from dyckinterp.language.answers import decode
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.language.task import Task
from dyckinterp.paper.replication import DIFFERS
from dyckinterp.plot.style import rule_colours
from dyckinterp.population.population import Population
from dyckinterp.report.content import Content, shown_string
from dyckinterp.report.findings import commands_for_untested
from dyckinterp.report.profiles import HEAD_COLUMNS, profiles
from dyckinterp.stats.analyses import FIGURES
from dyckinterp.stats.forks import CONDITIONS
from dyckinterp.stats.frames import FAMILY, converged, level_in_words, title_of, usual_level
from dyckinterp.twins.config import BEYOND_THE_PAPER, FACTORS, NEXT_TOKEN, START_DIGITS
from dyckinterp.twins.run_folder import recipe_of

FOLDER = Path(__file__).parent
MOST_DOWNLOAD_ROWS = 5_000
SMALLEST_SHARE = 0.05  # of a circuit's effect, for a kind of edge to be shown
INTERVAL = "95% interval"
_BASIS = ("n", "n_left_out", "note")  # the last columns of most tables, which say what a figure rests on
_TWIN_COLUMNS = [
    "name",
    "rule",
    "id_acc",
    "ood_acc",
    "as_no_rule",
    "settled",
    "examples",
    "id_convergence",
    "ood_convergence",
    "flips",
    "instability",
    "cluster",
    "engine",
]
_HEADINGS = {
    "n_layers": "layers",
    "id_acc": "ID accuracy",
    "ood_acc": "OOD accuracy",
    "id_convergence": "ID converged at",
    "ood_convergence": "OOD converged at",
    "n_left_out": "left out",
    "n_a": "twins a",
    "n_b": "twins b",
    "p_value": "p",
    "p_holm": "p (Holm)",
    "auroc": "AUROC",
    "start_sha256": "began from",
    "ood_mean": "mean OOD",
    "ood_sd": "its sd",
    "text": "what it says",
    "parent_rule": "parent's label",
}


def _shown(column: str, value: Any) -> str:
    if pd.isna(value):
        return "–"
    if column == "start_sha256":
        return value[:START_DIGITS]
    if column in (*FACTORS, "taught_share"):
        return level_in_words(column, value)
    if isinstance(value, float):
        return f"{value:.2g}" if column.startswith("p_") else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value)


def _view(table: pd.DataFrame, *columns: str, order: dict[str, pd.Series] | None = None) -> dict[str, Any]:
    """Headings, and rows of (text, the number to sort by). Columns that are absent or blank are dropped.

    `order` has the numbers for columns that do not sort by their own values. A cell without one sorts last.
    """
    order = dict(order or {})
    if "low" in table:
        ends = zip(table["low"], table["high"], strict=True)
        table = table.assign(**{INTERVAL: [None if pd.isna(low) else f"{low:.2f} to {high:.2f}" for low, high in ends]})
        order[INTERVAL] = table["low"]
    kept = [column for column in columns if column in table and (column != "note" or table[column].any())]
    cells = []
    for column in kept:
        values = table[column].astype(object)
        numbers = [_number(value) for value in order.get(column, values)]
        cells.append(list(zip((_shown(column, value) for value in values), numbers, strict=True)))
    headings = [_HEADINGS.get(column, column.replace("_", " ")) for column in kept]
    return {"headings": headings, "rows": list(zip(*cells, strict=True))}


def _number(value: Any) -> Any:
    """None for text, and NaN for what is missing."""
    if pd.isna(value):
        return "NaN"
    return value if pd.api.types.is_number(value) else None


def _twins_view(table: pd.DataFrame, population: Population) -> dict[str, Any]:
    in_grid = {twin.name: place for place, twin in enumerate(sorted(population, key=lambda twin: twin.config.order))}
    # A twin that gives one answer to everything may have an OOD accuracy of 1, which means nothing.
    order = {"name": table["name"].map(in_grid), "ood_acc": table["ood_acc"].where(converged(table))}
    if "settled" in table and table["settled"].isna().all():  # older files do not say
        table = table.drop(columns="settled")
    return _view(table, *_TWIN_COLUMNS, order=order)


def _rules_view(shares: pd.DataFrame) -> dict[str, Any]:
    keys = [column for column in shares if column in FAMILY] + ["n", "n_left_out"]
    cells = [
        f"{row.count}" + ("" if pd.isna(row.low) else f" ({row.low:.0%}–{row.high:.0%})") for row in shares.itertuples()
    ]
    columns = {label: f"label {index}" for index, label in enumerate(shares["rule"].unique())}  # a rule may be called n
    shares = shares.assign(cell=cells, rule=shares["rule"].map(columns))
    wide = shares.pivot(index=[*keys, "note"], columns="rule", values="cell").reset_index()
    view = _view(wide, *keys, *columns.values(), "note")
    view["headings"][len(keys) : len(keys) + len(columns)] = columns
    return view


def _version() -> str:
    try:
        return version("dyckinterp")
    except PackageNotFoundError:
        return ""


def _tests_in_words(tests: pd.DataFrame) -> pd.DataFrame:
    levels = {
        side: [
            None if pd.isna(level) else level_in_words(factor, level)
            for factor, level in tests[["factor", side]].values
        ]
        for side in ("a", "b")
    }
    return tests.assign(**levels, factor=tests["factor"].map(title_of))


def _grid_views(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    tests, variance = tables["tests"], tables["variance"]
    if len(tests) and tests["effect"].notna().any():  # the CSV keeps the rows with nothing to compare
        tests = tests.dropna(subset="effect")
    if variance["share"].notna().any():
        variance = variance.dropna(subset="share")
    tests = _tests_in_words(tests) if len(tests) else tests
    compared, counts = ("factor", "arch", "n_layers", "a", "b"), ("n_a", "n_b", "n_left_out")
    pooled = variance[variance["family"] == "pooled"].rename(columns={"share_low": "low", "share_high": "high"})
    views = {
        "tests": _view(tests, *compared, *counts, "mean_a", "mean_b", "p_value", "p_holm", "effect", INTERVAL, "note"),
        "variance": _view(pooled, "family", "arch", "component", "variance", "share", INTERVAL, *_BASIS),
    }
    if "rules" in tables:
        views["rules"] = _rules_view(tables["rules"])
    else:
        keys = [column for column in tables["means"] if column in FAMILY]
        views["means"] = _view(tables["means"], *keys, "n", "n_left_out", "mean", INTERVAL, "note")
    if "replication" in tables:
        figures = ("published_mean", "mean", INTERVAL, "published_sd", "sd", "n", "note")
        views["cells"] = _view(tables["cells"], "n_layers", "weight_decay", *figures)
        views["replication"] = _view(tables["replication"], "claim", "text", "published", "ours", "verdict")
    if "prediction" in tables:
        views["prediction"] = _view(tables["prediction"], "predictor", "scheme", "auroc", INTERVAL, "folds", *_BASIS)
    if "circuits" in tables:
        views["circuits"] = _circuits_view(tables["circuits"])
    return views


def _circuits_view(shared: pd.DataFrame) -> dict[str, Any]:
    """The kinds of edge that carry little are left to the CSV."""
    shown = shared[(shared["n"] > 0) & (shared["measure"].isin(FIGURES) | (shared["mean"] >= SMALLEST_SHARE))]
    shown = shown.replace({"measure": {"depth": "longest path"}})
    return _view(shown, "n_layers", "rule", "measure", "mean", INTERVAL, "count", *_BASIS)


def _fate_view(fate: pd.DataFrame) -> dict[str, Any]:
    keys = [column for column in ("parent", *CONDITIONS, "forked_at") if column in fate]
    return _view(fate[fate["count"] > 0], *keys, "parent_rule", "rule", "count", "n", INTERVAL, "ood_mean", "ood_sd")


def _subject_views(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    teaching = ["teach", "taught_share"] if "forks" in tables and tables["forks"]["teach"].notna().any() else []
    columns = {
        "forks": ["n_layers", "varied", *teaching, "forked_at", "parents", "count", "n", INTERVAL],
        "settings": list(tables.get("settings", ())),
        "mixes": [
            "mix",
            *(column for column in FAMILY if column != "mix"),
            "rule",
            "n",
            "unmixed",
            "mixed",
            "change",
            INTERVAL,
        ],
        "flips": ["name", "example", "string", "ood_before", "ood_after", "ood_without", "verdict"],
        "verification": [
            "name",
            "rule",
            "length",
            "strings",
            "wrong",
            "wrongly_rejected",
            "shortest",
            "tried_beyond",
            "found_beyond",
        ],
        "interchange": ["name", "at", "rank", "accuracy", "random", "full"],
        "programs": ["name", "strings", "n", "agreement", "rule_agreement", "outline", "numbers"],
    }
    return {name: _view(tables[name], *shown) for name, shown in columns.items() if len(tables.get(name, ()))}


def _typical_circuits(tables: dict[str, pd.DataFrame]) -> list[dict[str, Any]]:
    """For each label and number of layers, the twin whose circuit is of middling size."""
    if "edges" not in tables:
        return []
    sizes = tables["edges"].query("size > 0").groupby("name")["size"].first()
    twins = tables["twins"][converged(tables["twins"])].join(sizes, on="name", how="inner")
    groups = twins.sort_values("size", kind="stable").groupby(["n_layers", "rule"])
    return [group.iloc[len(group) // 2].to_dict() for _, group in groups]


def _definitions(task: Task) -> dict[str, str]:
    """The first line of the docstring of each rule that has one."""
    documented = {name: rule.__doc__ for name, rule in task.rules.items() if inspect.isfunction(rule) and rule.__doc__}
    return {name: text.strip().partition("\n")[0] for name, text in documented.items()}


def _ood_of_rules(test: Dataset) -> list[str]:
    scores = {rule: np.mean(answers == test.answers) for rule, answers in test.verdicts.items() if len(test)}
    return [f"{score:.2f} under {rule}" for rule, score in scores.items()]


def _outputs_of_rules(test: Dataset, string: str) -> dict[str, str]:
    """On one of the test's strings. The run folder keeps them, so this needs none of the task's code."""
    if test.task.alphabet.is_true_or_false or string not in test.strings:
        return {}
    one = test[test.strings.index(string)]
    outputs = {rule: decode(test.task.alphabet, one.outputs_of(rule))[0] for rule in test.task.rules}
    return {rule: output for rule, output in outputs.items() if output is not None}


def render(content: Content) -> str:
    tables, population = content.tables, content.population
    views = {"twins": _twins_view(tables["twins"], population)} | _subject_views(tables)
    if "tests" in tables:
        views |= _grid_views(tables)
    if "fate" in tables:
        views["fate"] = _fate_view(tables["fate"])
    claims = tables.get("replication", pd.DataFrame({"verdict": []}))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html").render(
        content=content,
        population=population,
        recipe=recipe_of(population.data),
        lengths=sorted(set(tables["twins"]["examples"][tables["twins"]["finished"]])),
        views=views,
        differing=claims[claims["verdict"] == DIFFERS].to_dict("records"),
        commands=commands_for_untested(population, claims),
        profiles=profiles(population),
        archs={twin.name: twin.arch for twin in population},
        typical_circuits=_typical_circuits(tables),
        head_headings=["head", "roles", *HEAD_COLUMNS.values()],
        task=population.task,
        definitions=_definitions(population.task),
        shown_string=(string := shown_string(population.data)),
        outputs_of_rules=_outputs_of_rules(population.data.rule_test, string),
        has_next_token=any(twin.config.objective == NEXT_TOKEN for twin in population),
        has_endings=any(
            twin.config.factor_columns[name] != usual_level(name, twin.arch)
            for twin in population
            for name in BEYOND_THE_PAPER
        ),
        ood_of_rules=_ood_of_rules(population.data.ood_test),
        converged_accuracy=CONVERGED_ACCURACY,
        downloads={
            name: base64.b64encode(as_csv(table)).decode()
            for name, table in tables.items()
            if len(table) <= MOST_DOWNLOAD_ROWS
        },
        figures={name: json.loads(figure.to_json()) for name, figure in content.figures.items()},
        colours=rule_colours(tables["twins"]),
        plotly=get_plotlyjs(),
        version=_version(),
    )

"""Times a large population that comes as a table of answers."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from train.bench.isolated import measure
from train.bench.table import Row

MODELS, ITEMS = 1_000, 30_000
# The peak memory includes the table of answers itself.
_TABLES = "from train.bench.answers import made_up; tables = made_up()"
_LOAD = "pop = di.Population.from_answers(*tables, converged_at=0.8, outcomes='loss')"


def made_up() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The answers, rules and twins of models that each mix two rules in their own proportion, and err at times."""
    random, words = np.random.RandomState(0), pd.array(["entailment", "neutral", "contradiction"], str)
    items = pd.Index([f"The premise and the hypothesis of item {number}." for number in range(ITEMS)])
    syntax = random.randint(len(words), size=ITEMS)
    overlap = np.zeros(ITEMS, int)

    seeds = {
        "size": ["small", "large"],
        "dropout": [0, 0.05, 0.1, 0.2, 0.3],
        "init_seed": range(10),
        "shuffle_seed": range(10),
    }
    twins = pd.MultiIndex.from_product(list(seeds.values()), names=list(seeds)).to_frame(index=False)
    twins = twins.assign(loss=random.rand(MODELS)).set_axis([f"run {number}" for number in range(MODELS)])
    answers = {}
    for name in twins.index:
        said = np.where(random.rand(ITEMS) < random.beta(0.5, 0.5), syntax, overlap)
        answers[name] = words.take(np.where(random.rand(ITEMS) < 0.1, random.randint(len(words), size=ITEMS), said))
    rules = {"SYNTAX": words.take(syntax), "OVERLAP": words.take(overlap)}
    return pd.DataFrame(answers, items, copy=False), pd.DataFrame(rules, items), twins


def run() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        page = Path(scratch, "report.html")
        seconds, megabytes = measure(f"{_LOAD}; di.write_report(pop, sys.argv[2])", _TABLES, page)
        ours = f"{seconds:.3g} s, {megabytes:.0f} MB; a page of {page.stat().st_size / 1e6:.1f} MB"
    yield Row(f"`from_answers` and the report, {MODELS:,} models by {ITEMS:,} items", ours)

import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy

import dyckinterp as di


def rows(name, depth, *edges):
    table = pd.DataFrame(edges, columns=["source", "target", "kind", "effect"])
    return table.assign(name=name, size=len(edges), depth=depth, faithfulness=0.9)


def test_circuits_are_summed_up_by_kind_whatever_their_heads_numbers():
    twins = pd.DataFrame({"name": list("abcde"), "rule": ["NESTED"] * 4 + ["MIXED"]})
    found = pd.concat(
        [
            rows("a", 2, ("L0MLP", "L1H0.v", "MLP→v", 0.6), ("L0MLP", "L1H1.v", "MLP→v", -0.2)),
            rows("b", 2, ("L0MLP", "L1H3.v", "MLP→v", 0.5), ("embed", "L0H0.k", "embed→k", 0.5)),
            rows("c", 1, ("embed", "L0H2.k", "embed→k", 0.1)),
            rows("d", 0, (None, None, None, np.nan)).assign(size=0),
        ]
    )
    table = di.stats.circuits(twins, found).set_index(["rule", "measure"])
    nested = table.loc["NESTED"]
    assert nested["mean"].to_dict() == pytest.approx(
        {"size": 5 / 3, "depth": 5 / 3, "faithfulness": 0.9, "MLP→v": 0.5, "embed→k": 0.5}
    )
    assert nested.loc["MLP→v", ["count", "n", "n_left_out"]].tolist() == [2, 3, 1]
    interval = scipy.ttest_1samp([2, 2, 1], 0).confidence_interval()
    assert nested.loc["size", ["low", "high"]].tolist() == pytest.approx(interval)
    assert table.loc["MIXED", "mean"].isna().all()
    with pytest.raises(ValueError, match="several circuits of one twin"):
        di.stats.circuits(twins, pd.concat([found, found]))


@pytest.mark.filterwarnings("ignore:.*the model hardly tells")
def test_each_new_method_works_on_a_population(study):
    twins = study[["L1-H2-wd0-i0-s0", "L1-H2-wd0-i0-s2"]]
    options = {"pairs": di.first_symbol_pairs()[:40], "workers": 1}
    summary = di.stats.circuits(twins, twins.map(di.find_circuit, **options)).set_index(["rule", "measure"])
    assert summary.loc[("FIRST-SYMBOL", "size"), "mean"] == 4 and summary.loc[("FIRST-SYMBOL", "embed→k"), "count"] == 1
    assert len(twins.map(di.patch, over="edges", **options)) == 26
    assert twins.map(di.path_patch, path=["embed", "L0H0.k"], **options)["value"][1] > 0.9
    assert twins.map(di.faithfulness, edges=[], **options)["value"][1] == 0
    assert twins.map(di.interchange, steps=5, **options)["full"][1] == 1
    wrong = twins.map(di.verify, rule="EQUAL-COUNT", max_length=8, workers=1).groupby("name")["wrong"].sum()
    assert wrong.iloc[1] == (2 + 6 + 20 + 70) / 2  # the strings of equal counts that begin with `)`

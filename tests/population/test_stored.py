"""A stored analysis is shown only while all that it depends on is unchanged."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, ROOT, skip_without_kernel

import dyckinterp as di
from dyckinterp.population import old_analyses, optional_analyses
from dyckinterp.population.basis import Basis

TABLES = ["circuits", "verification", "programs"]


def ends(last=lambda string: string[-1] == "a", **variables):
    rules = {"FIRST": lambda string: string[0] == "a", "LAST": last}
    return di.Task("ends", "ab", 16, rules, lambda random: "".join(random.choice(["a", "b"], 16)), variables=variables)


def counting(symbol):
    return lambda string: string.count(symbol)


@pytest.mark.usefixtures("without_workers")
def test_tables_are_redone_when_the_code_behind_them_changes(monkeypatch):
    computed = []

    def compute(table, model, data):
        computed.append(table)
        return pd.DataFrame({"run": [len(computed)]})

    def redone(task):
        before = len(computed)
        di.analyze(di.load_population("run", task=task), also=TABLES, workers=1)
        return computed[before:]

    monkeypatch.setattr(optional_analyses, "compute", compute)
    data = di.make_data(task=ends(), train_size=40, test_size=20)
    options = {"examples": 8, "workers": 1, "quiet": True, "report": False}
    di.run_sweep(twins="ends_L1-H2-wd0-i0-s0-d16", task=ends(), data=data, out="run", **options)
    assert redone(ends(mine=counting("a"))) == TABLES
    assert redone(ends(mine=counting("a"))) == []
    earlier = di.analyze(di.load_population("run", task=ends(mine=counting("a"))), also=TABLES)
    with pytest.raises(LookupError, match="other code"):
        di.load_population("run", task=ends()).analysis("programs")
    for variables in ({"mine": counting("b")}, {"mine": len}, {"renamed": len}, {}):
        assert redone(ends(**variables)) == ["programs"]
    di.analyze(earlier, also="edges", workers=1)  # it writes its own programs back, which are not of the latest code
    assert redone(ends()) == ["programs"]
    assert redone(ends(lambda string: string[-1] == "a" and string != "a" * 15)) == TABLES  # which no data holds
    assert di.load_population("run").analysis("programs")["run"].tolist() == [len(computed)]


def test_the_checksum_follows_calls_and_ignores_comments():
    def checksum(source):
        names = {"__name__": "mine"}
        exec(source + "\ndef variable(string): return inner(string)", names)
        return Basis(ends(variable=names["variable"])).code_behind("programs")

    first = checksum("def inner(string): return len(string) > 14")
    assert first == checksum("\n# Long strings.\ndef inner(string): return len(string) > 14")
    assert first != checksum("def inner(string): return len(string) > 15")


def test_an_analysis_on_other_data_is_not_shown(study):
    twins, other = study[[FIRST_SYMBOL_TWIN]], di.make_data(train_size=2, test_size=50)
    assert di.Population(twins, other).analysis(missing="skip").empty
    found = di.analyze(di.Population(twins, other), workers=1).analysis()
    assert found["ood_intact"][0] == di.accuracy(twins[0].model, other.ood_test) != twins[0].ood_acc


def test_nothing_is_stored_while_a_global_hook_changes_every_model(folder):
    with (
        torch.nn.modules.module.register_module_forward_hook(lambda *_: None),
        pytest.raises(ValueError, match="remove your hooks"),
    ):
        di.analyze(folder, workers=1)
    assert not (folder / "analysis").exists()


def old_folder(version):
    return di.load_population(shutil.copytree(ROOT / "tests" / "formats" / version / "run", "run"))


def test_head_effects_that_an_old_folder_lacks_are_added():
    pop = old_folder("1").where(arch="transformer")
    with pytest.raises(LookupError, match="older method"):
        pop.analysis("head_effects")
    di.analyze(pop, workers=1)
    pd.testing.assert_frame_equal(pop.analysis("head_effects"), pop.map(di.head_effects, workers=1))


@pytest.mark.usefixtures("without_workers")
def test_old_flips_are_shown_only_if_no_relative_could_have_written_them():
    skip_without_kernel()
    pop = old_folder("2")[["L1-H2-wd0.01-i0-s0-d16-adamw"]]
    file = pop.folder / "analysis" / f"{pop[0].sha256}.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"flips": {"example": [7]}}))
    assert pop.analysis("flips")["example"].tolist() == [7]
    (fork,) = di.fork(pop[0], at=40, out="run", quiet=True)
    both = di.load_population("run")[[pop[0].name, fork.name]]
    assert fork.sha256 == pop[0].sha256 and both.analysis("flips", missing="skip").empty
    assert both.analysis()["name"].unique().tolist() == both.names


def as_format_3_stored_it(twin, **changes):
    """As an analysis of FIRST_SYMBOL_TWIN was, with its FIRST-SYMBOL head among the counting heads."""
    found = di.localize(twin.model).to_dict()
    del found["figures"]["counting_ablation"]
    found["figures"] |= changes
    found["counting"] = [(0, 0), (0, 1)]
    found["table"] |= {"counting": [True, True], "roles": ["first-symbol, misleading mean", "counting"]}
    found["summary"][2:] = ["Counting: L0H0, L0H1. With every other head mean-ablated.", "  L0H0 is listed there"]
    old = json.loads(json.dumps(twin.analysis | {"format": 1, "localization": found}))
    return replace(twin, analysis=old_analyses.upgraded(old, twin.name, di.make_data().sha256))


def test_old_counting_heads_are_put_right_or_left_blank_until_they_are_redone(study):
    twin = study[FIRST_SYMBOL_TWIN]
    right = di.localize(twin.model)
    derived = as_format_3_stored_it(twin)
    assert json.dumps(derived.analysis["localization"]) == json.dumps(right.to_dict())

    undecided = study.with_twins([as_format_3_stored_it(twin, id_acc_zeroed=0.9)])
    assert undecided.analysis()["counting"].isna().all() and undecided.analysis().query("counting").empty
    assert undecided.analysis()["first_symbol"].tolist() == [True, False]
    assert di.analyze(undecided, workers=1).analysis()["counting"].tolist() == [False, True]

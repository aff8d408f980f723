"""What users get who have no compiler. These tests run whether or not the kernel is built here."""

import shutil
from pathlib import Path

import pytest
from cases import ROOT, SMALL, python

import dyckinterp as di


@pytest.mark.slow
def test_a_sweep_trains_resumes_and_is_analysed_on_torch_engines():
    shutil.copytree(ROOT / "dyckinterp", "dyckinterp", ignore=shutil.ignore_patterns("*.so", "*.parquet"))
    Path("sweep.py").write_text("""
import dyckinterp as di
grid = {"arch": ["transformer", "lstm"], "layers": 1, "hidden": 16, "weight_decay": 0, "init_seeds": 0}
shared = grid | {"data": di.make_data(train_size=400, test_size=60), "out": "run", "report": False}
di.run_sweep(**shared, examples=40, workers=1)
for twin in di.run_sweep(**shared, examples=80, workers=1):
    assert di.accuracy(twin.model, shared["data"].ood_test) == twin.ood_acc
di.run_sweep(**shared, examples=120, engine="native")
""")
    result = python("sweep.py")
    for engine in ("stacked", "hooked"):
        assert f"Using the slower {engine} engine for 1 twin: the C++ kernel is not built." in result.stdout
    assert "KernelMissing: the C++ kernel is not built" in result.stderr.splitlines()[-1]

    twins = di.load_population("run")
    assert twins.table[["engine", "examples"]].to_numpy().tolist() == [["stacked", 80], ["hooked", 80]]
    straight = di.run_sweep(twins=twins.names[0], examples=80, data=SMALL, engine="stacked", report=False, quiet=True)
    assert twins[0].predictions["ood_test"] == pytest.approx(straight[0].predictions["ood_test"], abs=1e-6)

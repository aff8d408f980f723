"""Twins' files and run folders."""

import csv
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from cases import ROOT, checksums
from hypothesis import given, strategies

import dyckinterp as di
import train
from dyckinterp.twins import twin_file

NAME = "L1-H2-wd0-i0-s0-d16"
FILE = Path("twins", f"{NAME}.safetensors")


def test_a_twins_file_is_plain_safetensors_that_others_may_read(folder):
    assert safetensors.numpy.load_file(folder / FILE)["weights/blocks.0.attn.W_Q"].shape == (2, 16, 8)
    (folder / "plain").touch()
    assert (folder / FILE).stat().st_mode == (folder / "plain").stat().st_mode


@given(share=strategies.floats(0, 0.9999), truncate=strategies.booleans())
def test_any_cut_or_changed_byte_is_refused_by_name(trained_folder, share, truncate):
    content = bytearray((trained_folder / FILE).read_bytes())
    at = int(share**3 * len(content))  # mostly in the header
    content[at] ^= 1
    Path(FILE.name).write_bytes(content[:at] if truncate else content)
    with pytest.raises(di.TwinFileError, match=NAME):
        di.load(FILE.name)


def test_altered_metadata_is_refused(folder):
    content = (folder / FILE).read_bytes()
    (folder / FILE).write_bytes(content.replace(b'step\\": 100', b'step\\": 200'))
    with pytest.raises(di.TwinFileError, match="digest"):
        di.load(folder / FILE)


def test_a_newer_format_asks_for_an_upgrade(folder, monkeypatch):
    record = twin_file.read(folder / FILE)
    with monkeypatch.context() as patch:
        patch.setattr(twin_file, "FORMAT", twin_file.FORMAT + 1)
        twin_file.save(record, folder / FILE)
    with pytest.raises(di.TwinFileError, match=f"{NAME}.*Upgrade"):
        di.load_population(folder)


def test_a_twin_of_other_data_is_refused_or_counted_as_left_out(folder):
    twin_file.save(replace(twin_file.read(folder / FILE), recipe=twin_file.Recipe("paper", "0" * 64)), folder / FILE)
    with pytest.raises(di.TwinFileError, match=f"{NAME}.*--lengths paper"):
        di.load_population(folder)
    rest = di.load_population(folder, skip_damaged=True)
    assert (len(rest), len(rest.left_out)) == (3, 1)


def test_a_copy_under_another_name_does_not_count_twice(folder):
    shutil.copy(folder / FILE, folder / "twins" / "copy.safetensors")
    with pytest.raises(di.TwinFileError, match=r"copy\.safetensors holds the twin"):
        di.load_population(folder)


def test_edited_data_is_noticed(folder):
    file = folder / "data" / "strings.json"
    saved = json.loads(file.read_text())
    saved["id_test"]["labels"] = saved["id_test"]["labels"].replace("0", "1", 1)
    file.write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="not what these twins were trained on"):
        di.load_population(folder)


def test_a_failed_write_keeps_the_old_file(folder, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = {file: file.read_bytes() for file in (folder / "twins").iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"{NAME}.*No space left"):
        twin_file.save(replace(twin_file.read(folder / FILE), step=7), folder / FILE)
    assert {file: file.read_bytes() for file in (folder / "twins").iterdir()} == before


def test_a_model_that_no_longer_fits_its_row_is_refused(folder):
    population = di.load_population(folder)
    train.run_sweep(twins=NAME, examples=808, data=population.data, out=folder, report=False, quiet=True)
    with pytest.raises(di.TwinFileError, match="load_population again"):
        population[NAME].load()


def test_formulas_stay_text_in_a_csv():
    di.write_csv(pd.DataFrame({"=head": ["=1+1", "@x", " -2", "()"], "number": [-1.5, 2, 3, 4]}), "table.csv")
    rows = list(csv.reader(Path("table.csv").read_text().splitlines()))
    assert [row[0] for row in rows] == ["'=head", "'=1+1", "'@x", "' -2", "()"]
    assert rows[1][1] == "-1.5"


@pytest.mark.parametrize("version", range(1, twin_file.FORMAT + 1))
@pytest.mark.usefixtures("without_workers")
def test_a_folder_of_every_format_opens_whole_and_resumes(version):
    kept = ROOT / "tests" / "formats" / str(version)
    expected = json.loads((kept / "expected.json").read_text())
    population = di.load_population(shutil.copytree(kept / "run", "run"))
    assert checksums("run") == expected["sha256"]
    assert population.history["loss"].tolist() == expected["loss"]
    assert population.analysis()["name"].unique().tolist() == population.names
    for twin in population:
        assert twin.snapshots == [40, 80]
        assert np.allclose(di.predict(twin.model, population.data.ood_test), twin.predictions["ood_test"], atol=1e-5)
        assert di.predict(twin.load(at=40), "()")[0] == pytest.approx(expected["early"][twin.name], abs=1e-5)
    longer = train.run_sweep(
        twins=population.names, examples=96, data=population.data, out="run", report=False, quiet=True
    )
    assert set(longer.table["examples"]) == {96}


def test_a_folder_of_format_1_can_be_forked_and_never_guesses_its_rules():
    folder = shutil.copytree(ROOT / "tests" / "formats" / "1" / "run", "run")
    old = di.load_population(folder)
    assert old.history["rule"].isna().all() and old.table["settled"].isna().all()
    (fork,) = di.fork(old[0], at=80, examples=120, out=folder, quiet=True)
    (longer,) = di.run_sweep(twins=old.names[0], examples=120, data=folder, out=folder, quiet=True, report=False)[:1]
    assert fork.sha256 == longer.sha256
    assert longer.history["rule"].notna().tolist() == [False, False, True] and longer.settled == 1


def test_a_saved_model_of_format_2_opens():
    kept = ROOT / "tests" / "formats" / "2"
    model = di.load(kept / "model.safetensors")
    assert model.cfg.model_name == "L1-H2-wd0.01-i0-s0-d16-adamw with L0H1 made uniform"
    assert di.predict(model, "()")[0] == pytest.approx(json.loads((kept / "expected.json").read_text())["model"])

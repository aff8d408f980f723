import json
import re
import resource
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers
from cases import FIRST_SYMBOL_TWIN, SMALL, random_model
from transformer_lens.model_bridge import TransformerBridge

import dyckinterp as di
import train.sweep
from dyckinterp.commands.main import main

SHAPE = {"n_layers": 2, "n_heads": 2, "d_model": 16}
STRINGS = ["", "(", "()" * 20, *SMALL.ood_test.strings[:9]]


def theirs(folder, strings, **options):
    found = transformers.pipeline("text-classification", str(folder), top_k=None, device="cpu")(strings, **options)
    return [next(each["score"] for each in labels if each["label"] == "True") for labels in found]


def through_the_bridge(folder, strings):
    """TransformerLens 3.9 has the bridge of version 4, and sets up a tokenizer as that does."""
    bridge = TransformerBridge.boot_transformers(str(folder), device="cpu")
    assert not bridge.cfg.tokenizer_appends_eos  # or version 4 would strip the last token
    singly = torch.cat([bridge(string)[:, -1] for string in strings])
    assert torch.allclose(bridge(strings)[:, -1], singly, atol=1e-4)
    return singly[:, :2].softmax(-1)[:, 1].tolist()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def folded():
    model = random_model(**SHAPE)
    model.process_weights_()
    assert model.unembed.b_U.any()
    return model


MODELS = {
    "plain": lambda: random_model(**SHAPE),
    "ablated": lambda: di.ablate(random_model(**SHAPE), (0, 1), "uniform"),
    "folded": folded,
    "attention only": lambda: random_model(**SHAPE, attention_only=True),
    "no positions": lambda: random_model(**SHAPE, positions="none"),
}


@pytest.mark.parametrize("kind", MODELS)
def test_transformers_gives_our_probabilities(kind):
    model = MODELS[kind]()
    folder, ours = di.export(model, "twin", data=SMALL), di.predict(model, STRINGS)
    assert ours.std() > 0.005
    for batch_size in (1, 5):
        assert theirs(folder, STRINGS, batch_size=batch_size) == pytest.approx(ours, abs=1e-5)
    language_model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not found["missing_keys"]
    logits = language_model(di.to_tokens(STRINGS)).logits.detach()
    assert torch.sigmoid(di.logit_diff(logits, STRINGS)).tolist() == pytest.approx(ours, abs=1e-5)
    assert "No name alone regrows" in (folder / "README.md").read_text()


@pytest.mark.parametrize(
    "task",
    [di.tasks["agreement"], di.Task("<b>```", "END<", 6), di.Task("words", ["SEND", "THE-END", "=1", "é"], 6)],
    ids=["agreement", "letters", "words"],
)
def test_any_task_is_exported(task):
    random, join = np.random.RandomState(0), task.alphabet.separator.join
    strings = [join(random.choice(task.symbols, length)) for length in (0, 1, 4, 5, task.max_length)]
    strings += [join(task.symbols[:3])]
    train, test = (di.Dataset(each, [True] * len(each), task=task) for each in (strings[:1], strings[1:]))
    model = random_model(**SHAPE, task=task)
    folder, ours = di.export(model, "twin", data=di.Splits(train, test, test)), di.predict(model, strings)
    assert theirs(folder, strings) == pytest.approx(ours, abs=1e-5)
    assert through_the_bridge(folder, strings) == pytest.approx(ours, abs=1e-5)
    assert f"\n    task          {task.name}\n" in (folder / "README.md").read_text()

    bare = tokenizers.Tokenizer.from_file("twin/tokenizer.json")
    assert [bare.encode(each).ids for each in strings] == [model.to_tokens(each)[0].tolist() for each in strings]
    with pytest.raises(IndexError):
        through_the_bridge(folder, [join(task.symbols[:1] * (task.max_length + 3))])


def test_transformer_lens_gives_our_probabilities_on_text():
    model = di.load(FIRST_SYMBOL_TWIN)
    assert through_the_bridge(di.export(model, "twin"), STRINGS) == pytest.approx(di.predict(model, STRINGS), abs=1e-4)


@pytest.mark.parametrize("text", ["( )", "[]", "()END", "(" * 41])
def test_what_the_twin_cannot_read_gives_no_answer(text):
    with pytest.raises(IndexError):
        theirs(di.export(random_model(**SHAPE), "twin", data=SMALL), [text])


def test_the_card_of_a_shipped_twin_is_true(study):
    assert main(["export", FIRST_SYMBOL_TWIN, "twin"]) == 0
    card = Path("twin/README.md").read_text()
    for fact in (
        "label     FIRST-SYMBOL",
        "0.546 on 1,000",
        'device="cpu"',
        study[FIRST_SYMBOL_TWIN].sha256,
        f"--twins {FIRST_SYMBOL_TWIN}\n",
    ):
        assert fact in card
    edited = di.export(di.ablate(di.load(FIRST_SYMBOL_TWIN), 0, "uniform"), "edited") / "README.md"
    assert "label     EQUAL-COUNT" in edited.read_text() and "--twins" not in edited.read_text()


@pytest.mark.usefixtures("without_workers")
@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_the_line_in_a_card_regrows_the_twin():
    twin = di.run_sweep(layers=1, weight_decay=0, init_seeds=7, examples=80, clip=1, quiet=True, report=False)[0]
    card = (di.export(twin, "twin") / "README.md").read_text()
    assert train.sweep.main([*shlex.split(re.search("train.sweep (.*)", card)[1]), "--out", "again"]) == 0
    assert di.load_population("again")[0].sha256 in card


def test_a_population_resumes_and_has_its_table_and_tests(folder):
    population = di.load_population(folder)
    di.export(population[:1], "out")
    first = Path("out", population.names[0], "model.safetensors")
    written = first.stat().st_mtime_ns
    assert main(["export", str(folder), "out"]) == 0
    assert first.stat().st_mtime_ns == written and pd.read_csv("out/twins.csv")["name"].tolist() == population.names
    rows = list(map(json.loads, Path("out/id_test.jsonl").read_text().splitlines()))
    said = np.array(theirs(f"out/{population.names[-1]}", [row["text"] for row in rows])) > 0.5
    assert np.mean(said == [row["label"] for row in rows]) == population[-1].id_acc
    assert "--twins" not in first.with_name("README.md").read_text()  # it was trained on other data


def test_the_studys_twins_are_regrown_and_its_lstms_left_out(study, monkeypatch):
    def regrow(names, quiet):
        raise KeyboardInterrupt(names)

    monkeypatch.setattr("dyckinterp.exporting.folders.regrow", regrow)
    twins = study[[FIRST_SYMBOL_TWIN, "L1-H2-wd0-i1-s0", "lstm-L2-h128-wd0-i0-s0"]]
    with pytest.warns(UserWarning, match="s0 is an LSTM"), pytest.raises(KeyboardInterrupt) as asked:
        di.export(twins, "out")
    assert asked.value.args == (["L1-H2-wd0-i1-s0"],)


def test_nothing_is_replaced_and_what_gpt2_cannot_express_is_named(folder):
    content = (di.export(random_model(**SHAPE), "twin", data=SMALL) / "model.safetensors").read_bytes()
    for twins in (random_model(**SHAPE, init_seed=1), di.load_population(folder)):
        with pytest.raises(FileExistsError, match="Choose a new folder"):
            di.export(twins, "twin", data=SMALL)
    assert Path("twin/model.safetensors").read_bytes() == content
    scaled = random_model(**SHAPE)
    scaled.blocks[0].attn.attn_scale = 0.2
    others = {"rotary": random_model(**SHAPE, positions="rotary"), "LSTM": random_model(arch="lstm", hidden=4)}
    for reason, model in (others | {"attn_scale": scaled}).items():
        with pytest.raises(ValueError, match=reason):
            di.export(model, "other", data=SMALL)
    assert sorted(path.name for path in Path().iterdir()) == ["run", "twin"]


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json", "README.md"])
def test_a_second_export_refuses_a_file_that_differs_and_restores_one_that_is_missing(name):
    model = random_model(**SHAPE)
    file = di.export(model, "twin", data=SMALL) / name
    Path("twin/notes.txt").write_text("mine")
    whole = contents("twin")
    file.write_bytes(edited := whole[file] + b" ")
    with pytest.raises(FileExistsError, match=f"{name} is not what this export would write"):
        di.export(model, "twin", data=SMALL)
    assert contents("twin") == whole | {file: edited}
    file.unlink()
    assert contents(di.export(model, "twin", data=SMALL)) == whole


def test_a_card_with_other_datas_accuracies_is_refused(folder):
    population, other = di.load_population(folder)[:1], replace(SMALL, id_test=SMALL.id_test[:7])
    for out, twins in {"model": population[0].model, "twin": population[0], "population": population}.items():
        di.export(twins, out)
        with pytest.raises(FileExistsError, match=r"README\.md is not"):
            di.export(twins, out, data=other)


def test_a_populations_table_keeps_earlier_twins_and_what_the_user_added(folder):
    population, file = di.load_population(folder), Path("out/twins.csv")
    di.export(population[:2], "out")
    pd.read_csv(file, dtype=str).assign(mine=-1).to_csv(file, index=False)
    di.export(population[1:3], "out")
    table = pd.read_csv(file, dtype=str)
    assert table["name"].tolist() == population.names[:3] and table["mine"].dropna().tolist() == ["-1", "-1"]
    table.assign(rule="mine").to_csv(file, index=False)
    before = contents("out")
    with pytest.raises(FileExistsError, match=r"twins\.csv is not"):
        di.export(population, "out")
    assert contents("out") == before


def test_the_current_directory_stays_and_its_files_have_the_usual_mode():
    here = Path().stat().st_ino
    di.export(random_model(**SHAPE), ".", data=SMALL)
    assert Path.cwd().stat().st_ino == here and Path("config.json").exists()
    Path("usual").touch()
    assert {path.stat().st_mode for path in Path().iterdir()} == {Path("usual").stat().st_mode}


def test_a_full_disk_is_an_os_error_and_the_same_call_resumes():
    model, limits = random_model(**SHAPE), resource.getrlimit(resource.RLIMIT_FSIZE)
    whole = contents(di.export(model, "twin", data=SMALL))
    Path("twin").rename("first")
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*model\.safetensors"):
            di.export(model, "twin", data=SMALL)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not Path("twin/config.json").exists()  # so no loader takes the folder for whole
    assert contents(di.export(model, "twin", data=SMALL)) == whole


def test_a_model_with_a_hook_is_refused():
    model = random_model(**SHAPE)
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: 0 * z)
    with pytest.raises(ValueError, match="hook"):
        di.export(model, "twin", data=SMALL)
    assert not Path("twin").exists()

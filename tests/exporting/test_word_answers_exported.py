"""Exported twins whose answers are words, or that write, as stock transformers runs them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from cases import SMALL, random_model

import dyckinterp as di

DATA = di.make_data(task="questions", train_size=400, test_size=60)
SHAPE = {"n_layers": 2, "n_heads": 2, "d_model": 16}


def theirs(folder, strings, answers):
    classify = transformers.pipeline("text-classification", str(folder), top_k=None, device="cpu")
    found = [{each["label"]: each["score"] for each in labels} for labels in classify(strings, batch_size=4)]
    return np.array([[scores[answer] for answer in answers] for scores in found])


def run_card(folder, monkeypatch):
    """Runs the card's code, and yields the value of each block's last line."""
    monkeypatch.chdir(folder)
    names = {}
    for block in re.findall("```python\n(.*?)\n```", Path("README.md").read_text(), re.DOTALL):
        *lines, last = block.splitlines()
        exec("\n".join([*lines, f"result = {last}"]), names)
        yield names["result"]


@pytest.mark.parametrize("is_folded", [False, True])
def test_the_labels_are_the_answers_and_all_the_logits_are_ours(is_folded):
    model, strings = random_model(**SHAPE, task=DATA.task, objective="next-token"), DATA.ood_test.strings[:6]
    if is_folded:
        model.process_weights_()
    folder = di.export(model, "twin", data=DATA)
    np.testing.assert_allclose(theirs(folder, strings, DATA.task.answers), di.predict(model, strings), atol=1e-5)
    writer, tokens = transformers.AutoModelForCausalLM.from_pretrained(folder), model.to_tokens(strings[0])
    torch.testing.assert_close(writer(tokens).logits, model(tokens), atol=1e-4, rtol=1e-4)
    prompts = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")(
        strings, padding=True, return_tensors="pt"
    )
    written = writer.generate(**prompts)[:, prompts["input_ids"].shape[1] :].tolist()
    for string, row in zip(strings, written, strict=True):
        ours = model.generate(string, return_type="tokens")[0, len(string.split()) + 2 :].tolist()
        assert row == ours + [1] * (len(row) - len(ours))


@pytest.mark.parametrize("data", [DATA, SMALL], ids=["questions", "brackets"])
def test_the_code_in_a_next_token_twins_card_gives_our_results(data, monkeypatch):
    model, example = random_model(**SHAPE, task=data.task, objective="next-token"), data.ood_test.strings[0]
    model.unembed.b_U[:3] = 5 * torch.tensor([1, 1, 0] if data is SMALL else [-1, -1, -1])  # no mark out of place
    labelled, probabilities, outputs = run_card(di.export(model, "twin", data=data), monkeypatch)
    ours = di.predict(model, example)[0]
    ours = np.array([1 - ours, ours]) if data is SMALL else ours
    assert labelled[0]["label"] == str(data.task.answers[ours.argmax()])
    assert probabilities[0].tolist() == pytest.approx(ours, abs=1e-5)
    assert f"{example} {outputs[0]}" == model.generate(example)


@pytest.mark.parametrize("symbols", ["ab", ["a", "b", "(c)x"]], ids=["letters", "words"])
def test_an_answer_that_is_no_symbol_is_a_label_and_never_part_of_a_string(symbols):
    task = di.Task("own", symbols, 4, answers=["maybe", "(c)", "c", "a"])
    join = task.alphabet.separator.join
    strings = ["a", join(symbols), join("bab")]
    train, test = di.Dataset(["b"], ["a"], task=task), di.Dataset(strings, ["c"] * 3, task=task)
    model = random_model(**SHAPE, task=task)
    folder = di.export(model, "twin", data=di.Splits(train, test, test))
    np.testing.assert_allclose(theirs(folder, strings, task.answers), di.predict(model, strings), atol=1e-5)
    assert "means nothing" in (folder / "README.md").read_text() and not (folder / "generation_config.json").exists()
    for answer in task.answers[:3]:
        with pytest.raises(IndexError):
            theirs(folder, [join(["a", answer])], task.answers)


@pytest.mark.usefixtures("without_workers")
def test_a_populations_test_files_have_each_answers_number_and_the_whole_output():
    options = {"layers": 1, "heads": 2, "weight_decay": 0, "init_seeds": 0, "examples": 64, "objective": "next-token"}
    task = di.Task("mine", DATA.task.symbols, 18, answers=DATA.task.answers, max_output=17)
    parts = (DATA.train, DATA.id_test, DATA.ood_test)
    data = di.Splits(*(di.Dataset(each.strings, each.labels, task=task) for each in parts))
    population = di.run_sweep(task=task, data=data, **options, quiet=True, report=False)
    di.export(population, "out", progress=False)
    rows = list(map(json.loads, Path("out/ood_test.jsonl").read_text().splitlines()))
    assert [row["output"] for row in rows] == DATA.ood_test.labels.tolist()
    assert all(DATA.task.answers[row["label"]] == row["output"].split()[0] for row in rows)
    said = theirs(f"out/{population.names[0]}", [row["text"] for row in rows], DATA.task.answers).argmax(1)
    assert np.mean(said == [row["label"] for row in rows]) == population[0].ood_acc

"""Comparing and mixing two twins, and keeping the result."""

import shutil

import numpy as np
import pytest
import torch
from cases import EDGES, SMALL, random_model, stock_logit_diff

import dyckinterp as di

COUNTER, HEURISTIC = di.load("L1-H2-wd0-i0-s0"), di.load("L1-H2-wd0-i0-s2")
DATA, QUIET = di.make_data(), {"quiet": True, "report": False}


def same(a, b):
    return all(torch.equal(one, other) for one, other in zip(a.parameters(), b.parameters(), strict=True))


def test_the_ends_of_the_line_are_the_two_twins():
    assert same(di.interpolate(COUNTER, HEURISTIC, 0), COUNTER) and same(
        di.interpolate(COUNTER, HEURISTIC, 1), HEURISTIC
    )
    assert torch.allclose(
        di.interpolate(COUNTER, HEURISTIC, 0.25).W_Q, 0.75 * COUNTER.W_Q + 0.25 * HEURISTIC.W_Q, atol=1e-7
    )


def test_the_barrier_has_each_points_loss_and_accuracies():
    a, b = (random_model(n_heads=2, d_model=16, init_seed=seed) for seed in (0, 1))
    with pytest.warns(UserWarning, match="heads do not correspond"):
        line, middle = di.barrier(a, b, SMALL, points=3), di.interpolate(a, b)
    said = torch.tensor(stock_logit_diff(middle, SMALL.id_test.strings))
    loss = torch.nn.functional.binary_cross_entropy_with_logits(said, torch.tensor(SMALL.id_test.labels).double())
    assert line["loss"][1] == pytest.approx(loss.item(), abs=1e-5)
    assert line["excess"].tolist() == pytest.approx([0, loss.item() - line["loss"][[0, 2]].mean(), 0], abs=1e-5)
    assert line["ood_acc"].tolist() == [di.accuracy(model, SMALL.ood_test) for model in (a, middle, b)]
    assert di.plot.barrier(line).data[1].y.tolist() == line["ood_acc"].tolist()


@pytest.mark.filterwarnings("error")
def test_swapping_one_heads_qk_swaps_the_rules():
    for host, donor, ood in ((COUNTER, HEURISTIC, 0.546), (HEURISTIC, COUNTER, 0)):
        mixed = di.transplant(host, donor, (0, 0), "qk")
        assert (di.accuracy(mixed, DATA.id_test), di.accuracy(mixed, DATA.ood_test)) == (1, ood)


@pytest.mark.parametrize(
    ("what", "changed"),
    [
        ({"head": 1, "part": "qk"}, {"W_Q", "b_Q", "W_K", "b_K"}),
        ({"head": 1, "part": "ov"}, {"W_V", "b_V", "W_O"}),
        ({"head": 1}, {"W_Q", "b_Q", "W_K", "b_K", "W_V", "b_V", "W_O"}),
        ({"mlp": 0}, {"W_in", "b_in", "W_out", "b_out"}),
    ],
)
@pytest.mark.filterwarnings("ignore:these twins began")
def test_a_transplant_takes_that_part_and_no_other(what, changed):
    host, donor = (random_model(n_heads=2, d_model=16, init_seed=seed) for seed in (0, 1))
    assert same(di.transplant(host, host, **what), host)
    for name, weight in di.transplant(host, donor, **what).named_parameters():
        expected = host.get_parameter(name).detach().clone()
        if name.rpartition(".")[2] in changed:
            place = what.get("head", slice(None))
            expected[place] = donor.get_parameter(name)[place]
        assert torch.equal(weight, expected), name


def test_similarity_is_cka_as_computed_from_gram_matrices():
    table = di.similarity(COUNTER, HEURISTIC, SMALL).set_index(["a", "b"])["cka"]
    strings = SMALL.id_test + SMALL.ood_test

    def gram(model, head):
        output = di.cache(model, strings, "z").at_end(("z", 0))[:, head] @ model.W_O[0, head]
        centring = np.eye(len(strings)) - 1 / len(strings)
        return centring @ (output.detach().double() @ output.detach().double().T).numpy() @ centring

    one, other = gram(COUNTER, 0), gram(HEURISTIC, 1)
    assert table["L0H0", "L0H1"] == pytest.approx(
        (one * other).sum() / np.linalg.norm(one) / np.linalg.norm(other), abs=1e-4
    )
    own = di.similarity(COUNTER, di.ablate(COUNTER, 0, "mean"), SMALL)
    assert (
        own.query("a == b == 'L0H1'")["cka"].item() == pytest.approx(1) and own.query("b == 'L0H0'")["cka"].isna().all()
    )
    assert len(di.plot.similarity(own).data) == 2


@pytest.mark.parametrize("compare", [di.interpolate, di.barrier, di.similarity, lambda a, b: di.transplant(a, b, 0)])
@pytest.mark.parametrize("other", ["L1-H4-wd0-i0-s0", "L2-H2-wd0-i0-s0", "lstm-L2-h128-wd0-i0-s0"])
def test_models_of_different_shapes_are_refused(compare, other):
    with pytest.raises(ValueError, match="one shape, and these are a transformer of 1 layer of 2 heads"):
        compare(COUNTER, di.load(other))


def test_an_edited_or_mixed_model_says_what_it_is():
    def name(model):
        return di.localize(model, SMALL).summary[0].partition(": ID")[0]

    edited = di.load("L1-H2-wd0-i0-s2")
    assert name(edited) == "L1-H2-wd0-i0-s2"
    edited.blocks[0].attn.W_Q.data[0] = 0
    assert name(edited) == "L1-H2-wd0-i0-s2 with its weights changed"
    assert name(di.ablate(HEURISTIC, 0, "uniform")) == "L1-H2-wd0-i0-s2 with L0H0 made uniform"
    assert name(di.transplant(COUNTER, HEURISTIC, 0, "qk")) == "L1-H2-wd0-i0-s0 with L0H0's QK from L1-H2-wd0-i0-s2"
    assert (
        name(di.interpolate(COUNTER, HEURISTIC)) == "the model 0.5 of the way from L1-H2-wd0-i0-s0 to L1-H2-wd0-i0-s2"
    )
    lstm = di.ablate(random_model(arch="lstm", hidden=4, d_model=4), unit=(0, 1), method="zero")
    assert name(lstm).endswith(" with L0U1 zeroed")


SAVED = {
    "mixed": lambda: di.transplant(COUNTER, HEURISTIC, 0, "qk"),
    "folded": lambda: di.load("L1-H2-wd0-i0-s2", fold_ln=True),
    "ablated lstm": lambda: di.ablate(random_model(arch="lstm", hidden=16, d_model=16), unit=(0, 1), method="mean"),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_saved_model_opens_as_it_was(kind):
    model = SAVED[kind]()
    again = di.load(di.save(model, "my model"))
    assert di.predict(again, EDGES).tolist() == di.predict(model, EDGES).tolist()
    assert di.verify(again, max_length=1, search=0).name == di.verify(model, max_length=1, search=0).name


def test_saving_loses_nothing(folder):
    file = next((folder / "twins").iterdir())
    with pytest.raises(FileExistsError, match="not a saved model"):
        di.save(COUNTER, file)
    changed = di.load("L1-H2-wd0-i0-s0")
    changed.blocks[0].mlp.act_fn = torch.relu
    with pytest.raises(ValueError, match="a module or a setting"):
        di.save(changed, "changed.safetensors")


@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_twins_train_on_from_a_saved_model_and_cannot_regrow_by_name(capsys):
    path = di.save(SAVED["mixed"](), "mixed.safetensors")
    grid = {"examples": 80, "shuffle_seeds": (0, 1), "lr": 1e-9, "report": False}
    twins = di.run_sweep(init_from=path, **grid, out="a")
    assert "names alone cannot regrow them" in capsys.readouterr().out
    assert twins.table["ood_acc"].tolist() == [0.546] * 2 and same(twins[0].load(at=0), di.load(path))
    assert twins[0].start_sha256.startswith(twins[0].name.partition("-from")[2])
    assert di.run_sweep(init_from=di.load(path), **grid, out="b").table.equals(twins.table)
    assert di.fork(twins[0], at=40, quiet=True)[0].sha256 == twins[0].sha256
    with pytest.raises(FileNotFoundError, match="name alone cannot regrow it"):
        di.run_sweep(twins=twins.names, examples=80, out="c", **QUIET)
    with pytest.raises(ValueError, match="no engine trains"):
        di.run_sweep(init_from=SAVED["ablated lstm"](), examples=8, **QUIET)
    shutil.copy(path, f"a/twins/{COUNTER.cfg.model_name}.safetensors")
    with pytest.raises(di.TwinFileError, match="is a saved model"):
        di.load_population("a")

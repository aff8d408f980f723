"""Every function that takes a model, on models that are not plain twins. The model's own forward pass is the oracle.

Each result must be right, or be refused with the name of the change. `REFUSED` lists the refusals, so that a function
cannot pass by refusing everything.
"""

import copy
import inspect
import re
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import FIRST_SYMBOL_TWIN, hooks_on, planted_pairs, planted_twin, python, random_model
from torch import nn
from torch.nn.utils import parametrizations, prune
from transformer_lens import HookedTransformer, HookedTransformerConfig

import dyckinterp as di
from dyckinterp.interventions.edits import Edit
from dyckinterp.interventions.graph import Edge
from dyckinterp.interventions.runner import Runner
from dyckinterp.language.tokens import PAD
from dyckinterp.models.transformer import lens_config

pytestmark = pytest.mark.filterwarnings("ignore:the model (hardly )?tells", "ignore:HookedTransformer is deprecated")
DATA = di.make_data(train_size=40, test_size=24)
STRINGS = DATA.id_test.strings
PAIRS = di.Pairs(["(())", "()()", "((())(", "(()())", "(((("], [")(()", ")()(", ")(())(", "))((((", "))))"])
SHAPE = {"n_layers": 2, "n_heads": 2, "d_model": 16}


def sae():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))


def put(place, value):
    def change(model):
        module, _, name = place.rpartition(".")
        setattr(model.get_submodule(module), name, value(model))

    return change


def double_the_mlp(model):
    forward = model.blocks[0].mlp.forward
    model.blocks[0].mlp.forward = lambda stream: 2 * forward(stream)


def with_alibi(model):
    cfg = vars(lens_config(di.TwinConfig(**SHAPE))) | {"positional_embedding_type": "alibi"}
    other = HookedTransformer(HookedTransformerConfig(**cfg))
    other.load_state_dict(model.state_dict(), strict=False)
    return other


CHANGES = {  # by the words with which a refusal must name it
    "blocks.1.attn.W_O is tied": put("blocks.1.attn.W_O", lambda m: m.blocks[0].attn.W_O),
    "blocks.1.attn.W_V is tied": put("blocks.1.attn.W_V", lambda m: m.blocks[0].attn.W_V),
    "blocks.1 is the same module": put("blocks.1", lambda m: m.blocks[0]),
    "attn.attn_scale": put("blocks.0.attn.attn_scale", lambda m: 0.2),
    "mlp.act_fn": put("blocks.0.mlp.act_fn", lambda m: torch.sin),
    "cfg.attn_scores_soft_cap": lambda m: setattr(m.cfg, "attn_scores_soft_cap", 0.05),
    "cfg.positional_embedding_type": with_alibi,
    "attn.W_V": lambda m: prune.l1_unstructured(m.blocks[0].attn, "W_V", 0.5) and None,
    "blocks.0.mlp is a module of class Parametrized": lambda m: (
        parametrizations.orthogonal(m.blocks[0].mlp, "W_out", use_trivialization=False) and None
    ),
    "blocks.0.mlp is a module of class Sequential": put(
        "blocks.0.mlp", lambda m: nn.Sequential(m.blocks[0].mlp, sae())
    ),
    "blocks.0.hook_resid_post": put("blocks.0.hook_resid_post", lambda m: sae()),
    "blocks.0.mlp is a module of class Identity": put("blocks.0.mlp", lambda m: nn.Identity()),
    "mlp.forward": double_the_mlp,
}


def changed(change, **shape):
    model = random_model(**SHAPE | shape)
    return CHANGES[change](model) or model


@torch.no_grad()
def own(model, strings=STRINGS, **hooks):
    """The logit difference from one plain call of the model. `hooks` are torch's, by the path of their module."""
    handles = [model.get_submodule(path).register_forward_hook(hook) for path, hook in hooks.items()]
    logits = model(di.to_tokens(strings))
    for handle in handles:
        handle.remove()
    return np.array([float(row[len(s) + 1, 1] - row[len(s) + 1, 0]) for row, s in zip(logits, strings, strict=True)])


def seen_at(model, path, strings=STRINGS):
    found = []
    own(model, strings, **{path: lambda module, given, made: found.append(made)})
    (only,) = found
    return only


def setting(index, value):
    def hook(module, given, made):
        made = made.clone()
        made[index] = value
        return made

    return hook


def close(ours, expected):
    assert np.asarray(ours, float) == pytest.approx(np.asarray(expected, float), abs=2e-4)


def right(differences):
    return np.mean((differences > 0) == DATA.id_test.labels)


Z, HEAD = "blocks.0.attn.hook_z", np.s_[:, :, 1]


def check_scores(model):
    close(di.predict(model, STRINGS), 1 / (1 + np.exp(-own(model))))
    assert di.accuracy(model, DATA) == right(own(model))
    short = ["(", ")", "((", "()", ")(", "))"]
    wrong = [string for string, said in zip(short, own(model, short) > 0, strict=True) if said != (string == "()")]
    assert di.verify(model, max_length=2, search=0).counterexamples == wrong


def check_ablate_head(model):
    mean = di.ablate(model, (0, 1), "mean", DATA)
    close(own(mean), own(model, **{Z: setting(HEAD, seen_at(model, Z)[di.to_tokens(STRINGS) != PAD].mean(0)[1])}))


def uniform(model):
    flat = torch.ones(42, 42).tril() / torch.arange(1, 43)[:, None]
    return own(model, **{"blocks.0.attn.hook_pattern": setting(np.s_[:, 1], flat)})


def check_ablate_uniform(model):
    close(own(di.ablate(model, (0, 1), "uniform")), uniform(model))


def check_ablate_mlp(model):
    close(own(di.ablate(model, mlp=0, method="zero")), own(model, **{"blocks.0.hook_mlp_out": setting(..., 0)}))


def check_head_effects(model):
    row = di.head_effects(model, DATA.id_test, ["zero", "uniform"]).iloc[1]
    close(row["data_intact"] + row["data_change_zero"], right(own(model, **{Z: setting(HEAD, 0)})))
    close(row["data_intact"] + row["data_change_uniform"], right(uniform(model)))


def check_localize(model):
    assert di.localize(model, DATA).figures["id_intact"] == right(own(model))


def check_patch_heads(model):
    patched = di.patch(model, PAIRS)["patched"][1]
    donor = seen_at(model, Z, PAIRS.clean.strings)[HEAD]
    close(patched, own(model, PAIRS.corrupt.strings, **{Z: setting(HEAD, donor)}).mean())


def check_patch_neurons(model):
    patched = di.patch(model, PAIRS[:1], "neurons")["patched"][3]
    path = next(name for name, module in model.named_modules() if name.endswith("hook_post"))
    donor = seen_at(model, path, PAIRS.clean.strings[:1])[..., 3]
    close(patched, own(model, PAIRS.corrupt.strings[:1], **{path: setting(np.s_[..., 3], donor)})[0])


def check_edge(model):
    """The embedding's edge into the last MLP, which reads through its LayerNorm."""
    runner = Runner(model, PAIRS.corrupt.tokens[:1], PAIRS.clean.tokens[:1])
    patched = np.diff(runner.logits([Edit(Edge("embed", "L1MLP"), "donor")]))[0]
    clean, corrupt = PAIRS.clean.strings[:1], PAIRS.corrupt.strings[:1]
    change = seen_at(model, "hook_embed", clean) - seen_at(model, "hook_embed", corrupt)
    with model.blocks[1].ln2.register_forward_pre_hook(lambda module, given: given[0] + change):
        close(patched, own(model, corrupt))


def check_attention(model):
    table = di.attention(model, "(()").query("layer == 1 and head == 0 and query_token == 'END'")
    from_end = seen_at(model, "blocks.1.attn.hook_pattern", ["(()"])[0, 0, 4, :5]
    close(table["attention"], from_end)
    with pytest.warns(UserWarning, match="NaN"):
        close(di.head_scores(model, "(()")["first_open"][2], 5 * from_end[1])


def check_cache(model):
    name = "blocks.1.hook_resid_post"
    found = di.cache(model, STRINGS, name)
    close(found[name][found.mask], seen_at(model, name)[di.to_tokens(STRINGS) != PAD])
    assert len(di.probe(model, "blocks.1.hook_resid_post", "count", DATA, folds=2)) == 1


def check_scrub_and_tuning(model):
    last = ["()" * 3, ")(" * 3]
    found = di.scrub(model, {"L0H1": "position"}, last)
    donors = seen_at(model, Z, last)[HEAD]
    others = own(model, last, **{Z: setting(HEAD, donors.flip(0))})
    assert found.agreement == np.mean((others > 0) == (own(model, last) > 0))
    at_first = own(model, last, **{Z: setting(np.s_[:, 1, 1], donors[:, :8].mean((0, 1)))})
    close(di.tuning(model, "L0H1", "position", last)["effect"][1], (own(model, last) - at_first).mean())


def check_id_features(model):
    strings = STRINGS + DATA.train.strings
    close(di.id_features(model, DATA)["margin_true"], own(model, strings)[di.rules.nested(strings)].mean())


def check_attribute(model):
    close(di.attribute(model, STRINGS).groupby("row")["logit_diff"].sum(), own(model))


def check_similarity(model):
    close(di.similarity(model, model, DATA).query("a == b")["cka"], [1] * 6)


def sibling(model):
    """The same changes, and other weights."""
    other = di.interpolate(model, model, 0)
    for weight in other.parameters():
        weight.data *= 0.5
    return other


def check_interpolate(model):
    other = sibling(model)
    middle, line = di.interpolate(model, other, 0.5), di.barrier(model, other, DATA.id_test, points=3)
    for weight in model.parameters():
        weight.data *= 0.75
    close(own(middle), own(model))
    close(line["loss"][1], np.logaddexp(0, np.where(DATA.id_test.labels, -1, 1) * own(model)).mean())


def check_transplant(model):
    mixed = di.transplant(model, sibling(model), (0, 1), "ov")
    for name in ("W_V", "b_V", "W_O"):
        getattr(model.blocks[0].attn, name).data[1] *= 0.5
    close(own(mixed), own(model))


CHECKS = {name.removeprefix("check_"): check for name, check in list(globals().items()) if name.startswith("check_")}
COPYING = {"ablate_head", "ablate_uniform", "ablate_mlp", "interpolate", "transplant"}
REFUSED = {
    "blocks.1.attn.W_O is tied": {"transplant"},
    "blocks.1.attn.W_V is tied": {"transplant"},
    "blocks.1 is the same module": set(CHECKS) - {"scores", "interpolate"},
    "cfg.positional_embedding_type": {"ablate_uniform"},
    "attn.W_V": {"transplant"},
    "blocks.0.mlp is a module of class Parametrized": {"ablate_mlp"},
    "blocks.0.mlp is a module of class Sequential": {"ablate_mlp"},
    "blocks.0.hook_resid_post": {"attribute", "similarity", "edge"},
    "blocks.0.mlp is a module of class Identity": {"ablate_mlp", "patch_neurons"},
    "mlp.forward": COPYING,
}


@pytest.mark.parametrize("function", CHECKS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_result_on_a_changed_twin_is_right_or_refused_by_name(change, function):
    model = changed(change)
    if function in REFUSED.get(change, ()):
        with pytest.raises(ValueError, match=re.escape(change)):
            CHECKS[function](model)
    else:
        CHECKS[function](model)
    assert hooks_on(model) == 0


@pytest.mark.parametrize("change", CHANGES)
def test_what_needs_a_plain_twin_names_the_change_and_loses_nothing(change):
    model, plain = changed(change), random_model(**SHAPE)
    assert abs(own(model) - own(plain)).max() > 1e-3
    content = di.save(plain, "model.safetensors").read_bytes()
    calls = [
        lambda: di.save(model, "model.safetensors"),
        lambda: di.run_sweep(init_from=model, data=DATA, examples=8),
        lambda: di.interpolate(plain, model),
        lambda: di.barrier(model, plain, DATA),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=re.escape(change)):
            call()
    assert Path("model.safetensors").read_bytes() == content


def test_copies_of_the_first_symbol_twin_keep_its_attention_scale():
    model, plain, ood = di.load(FIRST_SYMBOL_TWIN), di.load(FIRST_SYMBOL_TWIN), DATA.ood_test
    assert di.accuracy(plain, ood) > 0.3
    model.blocks[0].attn.attn_scale = 1e4
    copies = [di.ablate(model, 1, "uniform"), di.interpolate(model, model), di.interpolate(plain, model, 1)]
    assert [di.accuracy(each, ood) for each in (*copies, di.transplant(model, plain, 1))] == [0] * 4
    assert di.barrier(model, model, DATA, points=3)["ood_acc"].tolist() == [0] * 3
    with pytest.raises(ValueError, match="attn_scale"):
        di.transplant(plain, model, 0)
    name = f"{FIRST_SYMBOL_TWIN} with blocks.0.attn.attn_scale changed"
    assert di.verify(model, max_length=1, search=0).name == name
    assert di.verify(copies[0], max_length=1, search=0).name == f"{name} with L0H1 made uniform"


def test_interchange_runs_a_changed_twins_own_forward_pass():
    model = planted_twin()
    model.blocks[1].hook_resid_mid = nn.Identity()
    assert di.interchange(model, planted_pairs(40), steps=0).full == 1
    model.blocks[0].hook_resid_post = nn.Identity()
    with pytest.raises(ValueError, match=r"blocks\.0\.hook_resid_post is a module of class Identity"):
        di.interchange(model, planted_pairs(40))


def test_a_copy_keeps_pruning_and_drops_what_old_hooks_left_behind():
    model, held = changed("attn.W_V"), threading.Lock()  # which nothing can copy
    expected = own(model)
    model.hook_embed.ctx["held"] = held
    result = di.interpolate(model, model)
    close(own(result), expected)
    assert prune.is_pruned(result)


def test_a_module_that_is_swapped_for_one_like_it_is_hooked_in_its_place():
    model = random_model(**SHAPE)
    model.blocks[0].attn = random_model(**SHAPE, init_seed=1).blocks[0].attn
    close(di.cache(model, ["()" * 20], Z)[Z], seen_at(model, Z, ["()" * 20]))


def test_a_twin_that_transformer_lens_has_processed_is_plain():
    model, folded = di.load(FIRST_SYMBOL_TWIN), di.load(FIRST_SYMBOL_TWIN, fold_ln=True)
    model.process_weights_()
    ours, expected = (di.patch(each, PAIRS, "edges")["effect"].tolist() for each in (model, folded))
    assert ours == pytest.approx(expected, abs=1e-3)
    close(own(di.load(di.save(model, "processed"))), own(model))


def test_a_file_is_replaced_only_by_one_that_loads_as_the_same_model():
    model = random_model(**SHAPE)
    model.note = "an attribute that nothing reads"
    path = di.save(model, "model")
    model.blocks, model.cfg.n_layers = model.blocks[:1], 1
    close(own(di.load(di.save(model, path))), own(model))
    content = path.read_bytes()
    model.to(torch.float64, print_details=False).unembed.W_U.data *= 1e60
    with pytest.raises(ValueError, match=r"unembed\.W_U has NaN or infinity"):
        di.save(model, path)
    assert path.read_bytes() == content


class MeanOverPositions(nn.Module):
    def forward(self, stream):
        return stream + stream.mean(1, keepdim=True)


@cache
def no_twin(reason):
    arena = {"n_ctx": 42, "d_model": 56, "d_head": 28, "n_heads": 2, "d_mlp": 56, "n_layers": 3, "act_fn": "relu"}
    arena |= {"d_vocab": 5, "d_vocab_out": 2, "device": "cpu"}
    built = {
        "bidirectional": {"attention_dir": "bidirectional"},
        "4 tokens": {"d_vocab": 4},
        "20 positions": {"n_ctx": 20},
    }
    if reason in built:
        return HookedTransformer(HookedTransformerConfig(**arena | built[reason]))
    model = random_model(**SHAPE)
    model.blocks[0].hook_resid_mid = {"later tokens": MeanOverPositions(), "model.eval": nn.Dropout()}[reason]
    return model


@pytest.mark.parametrize("reason", ["bidirectional", "4 tokens", "20 positions", "later tokens", "model.eval"])
def test_what_is_no_twin_is_refused_by_every_public_function(reason):
    given = {"strings": STRINGS, "dataset": STRINGS, "data": DATA, "pairs": PAIRS, "edges": [], "string": "()"}
    given |= {"path": "file", "logits": torch.zeros(1, 4, 2), "tokens": ["()"], "head": "all"}
    given |= {"claims": {"L0H0": "token"}, "node": "L0H0", "by": "token"}
    tried = []
    for function in (getattr(di, name) for name in di.__all__):
        parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
        if models := dict.fromkeys({"model", "a", "b", "host", "donor"} & set(parameters), no_twin(reason)):
            with pytest.raises(ValueError, match=reason):
                function(**models, **{name: value for name, value in given.items() if name in parameters})
            tried.append(function)
    assert len(tried) >= 23


@pytest.mark.parametrize("change", ["pruned", "hooked", "tied"])
def test_a_changed_lstm_is_run_as_it_is_or_refused(change):
    model = random_model(arch="lstm", n_layers=2, hidden=4, d_model=4, readout="end")
    if change == "pruned":
        prune.l1_unstructured(model.lstm, "weight_hh_l0", 0.5)
    elif change == "hooked":
        model.lstm.register_forward_hook(lambda module, given, made: (-made[0], made[1]))
    else:
        model.lstm.weight_hh_l1 = model.lstm.weight_hh_l0
    close(di.predict(model, STRINGS), 1 / (1 + np.exp(-own(model))))
    if change != "hooked":
        close(own(di.interpolate(model, model)), own(model))
        with pytest.raises(ValueError, match=r"lstm\.weight_hh"):
            di.save(model, "lstm")
    if change == "tied":
        held = copy.deepcopy(model)
        held.hold(0, 1, 0)
        close(own(di.ablate(model, unit=(0, 1), method="zero")), own(held))
    else:
        with pytest.raises(ValueError, match="the module `lstm`"):
            di.cache(model, STRINGS)


def test_a_public_name_is_not_hidden_by_one_that_every_object_has():
    """nnsight writes its `save` into the dictionary of `object` itself. This name needs no torch."""
    program = """
import ctypes, gc, dyckinterp as di
gc.get_referents(object.__dict__)[0]["make_data"] = lambda self: "theirs"
ctypes.pythonapi.PyType_Modified(ctypes.py_object(object))
print(gc.make_data(), di.make_data.__module__)
"""
    assert python("-c", program).stdout == "theirs dyckinterp.language.drawing\n"


def test_misused_models_are_told_what_is_valid():
    model = random_model(**SHAPE)
    with pytest.raises(ValueError, match="a model is no rule"):
        di.verify(model, model, 2)
    with pytest.raises(ValueError, match="not True or False"):
        di.verify(model, lambda string: model(string), 2)
    assert not di.verify(model, lambda string: di.predict(model, string) > 0.5, 3, search=0).counterexamples
    for tokenizer in (model.tokenizer, copy.deepcopy(model).tokenizer, random_model(arch="lstm", hidden=4).tokenizer):
        for call in (tokenizer, tokenizer.encode, tokenizer.tokenize, lambda text, each=tokenizer: each(["()", text])):
            with pytest.raises(ValueError, match="such as a space"):
                call("( )")

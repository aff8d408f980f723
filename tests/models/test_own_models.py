"""A user's own stock HookedTransformers. The oracle runs their modules one head at a time, with no flag set."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from cases import SMALL, hooks_on
from transformer_lens import HookedTransformer, HookedTransformerConfig

import dyckinterp as di
from dyckinterp.circuits.circuit_search import _Trial
from dyckinterp.interventions.sites import graph_in
from dyckinterp.language.tokens import END
from dyckinterp.models import any_model

pytestmark = pytest.mark.filterwarnings(
    "ignore:the model (hardly )?tells", "ignore:HookedTransformer is deprecated", "ignore:.*pairs run the other way"
)
RULES = {
    "FIRST": lambda s: {"a": "x", "b": "y", "c": "z"}[s[0]],
    "LAST": lambda s: {"a": "x", "b": "y", "c": "z"}[s[-1]],
}
TASK = di.Task("ends", "abc", max_length=5, rules=RULES, answers=["x", "y", "z"])  # it has no `draw`
CLEAN = di.Dataset(["abca", "bb", "cabac", "acba", "bcb", "cc"], task=TASK)
CORRUPT = di.Dataset(["bbca", "cb", "aabac", "ccba", "acb", "bc"], task=TASK)
PAIRS, DATA = di.Pairs(CLEAN, CORRUPT), di.Splits(di.Dataset(["aa", "bab", "cac"], task=TASK), CLEAN, CORRUPT)

LLAMA = {"act_fn": "silu", "gated_mlp": True, "normalization_type": "RMS", "positional_embedding_type": "rotary"}
POST_NORM = {"normalization_type": "RMS", "use_normalization_before_and_after": True}
KINDS = {
    "relu, a logit for each answer": {},
    "grouped queries, gated, RMS": LLAMA | {"n_heads": 4, "n_key_value_heads": 2, "use_qk_norm": True},
    "parallel, spare tokens": {
        "parallel_attn_mlp": True,
        "normalization_type": "LNPre",
        "d_vocab": 12,
        "d_vocab_out": 12,
    },
    "attention-only, no norm": {
        "attn_only": True,
        "normalization_type": None,
        "positional_embedding_type": "shortformer",
    },
    "local, float64": {
        "use_local_attn": True,
        "window_size": 3,
        "attn_types": ["local", "global"],
        "dtype": torch.float64,
    },
    "experts, head results": LLAMA
    | {"num_experts": 2, "experts_per_token": 1, "use_attn_result": True, "use_attn_in": True},
}


def build(**settings):
    sizes = {"n_layers": 2, "n_heads": 2, "d_model": 10, "d_head": 4, "d_mlp": 6, "n_ctx": 7, "d_vocab": 6}
    usual = {"d_vocab_out": 3, "act_fn": "relu", "device": "cpu", "init_weights": False}
    model, random = HookedTransformer(HookedTransformerConfig(**sizes | usual | settings)), np.random.RandomState(0)
    for name, weight in model.named_parameters():
        weight.data.copy_(torch.from_numpy(random.normal(name.endswith(".w"), 0.6, weight.shape)))
    return model


@cache
def model_of(kind):
    return build(**KINDS[kind])


def state_of(model):
    weights = [weight.tolist() for weight in model.parameters()]
    return dict(vars(model.cfg)), set(vars(model)), hooks_on(model), weights


def answer_logits(model, logits, tokens):
    return logits[tokens == END][:, [0, 1, 2] if model.cfg.d_vocab_out == 3 else [6, 7, 8]].double().numpy()


@torch.no_grad()
def own(model, strings, hooks=()):
    tokens = di.to_tokens(strings)
    return answer_logits(model, model.run_with_hooks(tokens, fwd_hooks=list(hooks)), tokens)


@torch.no_grad()
def by_brute_force(model, strings, patched=(), donor=None):
    """The answers' logits and each source's write. Every input is added up anew from what its sources wrote."""
    tokens = di.to_tokens(strings)
    embedded, _, positions, _ = model.input_to_embed(tokens)
    writes, bias, to_scores = {"embed": embedded}, 0, 0 if positions is None else positions

    def read(target):
        return bias + sum(donor[source] if (source, target) in patched else writes[source] for source in writes)

    for layer, block in enumerate(model.blocks):
        heads = {}
        for head in range(model.cfg.n_heads):
            query, key, value = (block.ln1(read(f"L{layer}H{head}.{part}")) for part in "qkv")
            attention, seen = block.attn, []
            if model.cfg.use_attn_in:  # the module then wants an axis of heads
                query, key, value = (x[:, :, None].expand(-1, -1, model.cfg.n_heads, -1) for x in (query, key, value))
            with attention.hook_z.register_forward_hook(lambda point, given, z, seen=seen: seen.append(z)):
                attention(query + to_scores, key + to_scores, value)
            heads[f"L{layer}H{head}"] = seen[0][:, :, head] @ attention.W_O[head]
        mlp_input = read(f"L{layer}MLP")
        writes, bias = writes | heads, bias + block.attn.b_O
        if not model.cfg.attn_only:
            mlp_input = mlp_input if model.cfg.parallel_attn_mlp else read(f"L{layer}MLP")
            writes[f"L{layer}MLP"] = block.mlp(block.ln2(mlp_input))
    logits = model.unembed(getattr(model, "ln_final", torch.nn.Identity())(read("logits")))
    return answer_logits(model, logits, tokens), writes


def margin(logits):
    rows = np.arange(len(logits))
    return np.mean(logits[rows, CLEAN.answers] - logits[rows, CORRUPT.answers])


@pytest.mark.parametrize("kind", KINDS)
def test_edges_agree_with_brute_force_and_leave_the_model_as_it_was(kind):
    model, random = model_of(kind), np.random.RandomState(0)
    before, (clean, donor) = state_of(model), by_brute_force(model, CLEAN)
    assert clean == pytest.approx(own(model, CLEAN), abs=1e-4)
    table = di.patch(model, PAIRS, "edges")
    edges = list(zip(table["source"], table["target"], strict=True))
    assert (("L0H0", "L0MLP") in edges) == (not model.cfg.parallel_attn_mlp and not model.cfg.attn_only)
    for row in table.loc[table["effect"].abs().groupby(table["target"].str[-1]).idxmax()].itertuples():
        patched, _ = by_brute_force(model, CORRUPT, [(row.source, row.target)], donor)
        assert row.patched == pytest.approx(margin(patched), abs=1e-4) and abs(row.effect) > 5e-4

    corrupt, donor = by_brute_force(model, CORRUPT)
    outside = [edge for edge in edges if random.rand() < 0.3]
    kept = margin(by_brute_force(model, CLEAN, outside, donor)[0])
    (found,) = _Trial(any_model.tied(model, PAIRS), PAIRS).faithfulness(
        [graph_in(model).edges_in(set(edges) - set(outside))]
    )
    assert found == pytest.approx((kept - margin(corrupt)) / (margin(clean) - margin(corrupt)), abs=1e-3)
    assert state_of(model) == before


@pytest.mark.parametrize("kind", KINDS)
def test_scores_ablations_and_attribution_agree_with_its_own_forward_pass(kind):
    model = model_of(kind)
    before, logits = state_of(model), own(model, CLEAN)
    assert di.predict(model, CLEAN) == pytest.approx(torch.tensor(logits).softmax(1).numpy(), abs=1e-5)

    found = di.cache(model, CLEAN)
    mean = found["z", 0][found.mask].mean(0)[1]

    def at_mean(z, hook):
        z[:, :, 1] = mean

    expected = own(model, CLEAN, [("blocks.0.attn.hook_z", at_mean)])
    ablated = di.ablate(model, (0, 1), "mean", DATA)
    assert own(ablated, CLEAN) == pytest.approx(expected, abs=1e-4)
    effects = di.head_effects(model, DATA, ["mean", "uniform"]).iloc[1]
    assert effects["id_intact"] + effects["id_change_mean"] == pytest.approx(di.accuracy(ablated, None))
    uniform = di.accuracy(di.ablate(model, (0, 1), "uniform", DATA), DATA.ood_test)
    assert effects["ood_intact"] + effects["ood_change_uniform"] == pytest.approx(uniform)

    parts = di.attribute(model, CLEAN).groupby("row")["logit_diff"].sum()
    assert parts.tolist() == pytest.approx(di.logit_diff(model(found.tokens), CLEAN, model).tolist(), abs=1e-4)
    assert state_of(model) == before


def test_every_method_takes_the_task_from_what_comes_with_the_model():
    model = build(n_layers=1)
    before = state_of(model)
    circuit = di.find_circuit(model, PAIRS)
    assert circuit.name == "a model that was built by hand" and len(circuit.graph.edges) == 13
    whole_path = di.path_patch(model, PAIRS, ["embed", "L0H1.v"])
    assert whole_path == pytest.approx(di.patch(model, PAIRS, "inputs")["restored"][5], abs=1e-5)
    letters = di.Dataset(["a", "b", "c"], task=TASK)
    wrong = letters[own(model, letters).argmax(1) != letters.answers].strings
    assert di.verify(model, "FIRST", 1, data=DATA, search=0).counterexamples == list(wrong)
    assert di.scrub(model, {"embed": ["token", "position"]}, CLEAN, means_from=DATA).claims
    assert len(di.tuning(model, "L0H0.v", "token", DATA)) >= 3 and len(di.attention(model, letters)) == 36
    assert di.similarity(model, model, DATA).query("a == b")["cka"].tolist() == pytest.approx([1] * 3)
    assert di.barrier(model, model, DATA, points=3)["id_acc"].tolist() == [di.accuracy(model, DATA)] * 3
    assert state_of(model) == before
    with pytest.raises(ValueError, match=r"it has 6 tokens.*pass that task's Splits"):
        di.predict(model, ["abc"])


def test_an_adopted_model_is_a_copy_that_knows_its_name_and_data():
    model = build(n_layers=1)
    kept, expected = any_model.adopt(model, DATA, "mine", 0.99), di.predict(model, CLEAN)
    model.unembed.W_U.data.zero_()
    again = any_model.clone(kept)
    assert di.predict(again, CLEAN.strings) == pytest.approx(expected)
    assert any_model.data_for(again, None) is DATA
    assert di.verify(again, max_length=1, search=0).name == "mine"
    with pytest.raises(ValueError, match=r"cfg\.act_fn is relu|shape that no twin has"):
        di.save(again, "mine")
    with pytest.raises(ValueError, match="exported by itself"):
        di.export(di.Population.from_models({"mine": kept}, DATA), "mine")
    with pytest.raises(ValueError, match="other: the data is of the task 'brackets'"):
        any_model.adopt(kept, SMALL, "other", 0.99)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"attention_dir": "bidirectional"}, "attention is bidirectional"),
        ({"n_ctx": 6}, "6 positions, and the longest string needs 7"),
        ({"d_vocab": 5}, "5 tokens, and the task has these 6"),
        ({"d_vocab_out": 6}, "6 tokens, and the task has these 9"),
        ({"d_vocab": 9, "d_vocab_out": 4}, "4 outputs, so it is not clear"),
        ({"n_layers": 0}, "no layer"),
    ],
)
def test_what_cannot_be_read_at_end_is_refused_by_name(settings, reason):
    with pytest.raises(ValueError, match=f"mine: .*{reason}"):
        any_model.adopt(build(**settings), DATA, "mine", 0.99)


def test_sixteen_bits_give_the_edges_of_float32_to_their_own_precision():
    short = build(n_layers=1, dtype=torch.bfloat16)
    full = copy.deepcopy(short).to(torch.float32, print_details=False)
    ours, expected = (di.patch(model, PAIRS, "edges")["effect"].tolist() for model in (short, full))
    assert ours == pytest.approx(expected, abs=0.03)
    assert np.abs(expected).max() > 0.2


def test_a_model_that_normalizes_its_heads_sum_has_no_edges():
    model = build(n_layers=1, **POST_NORM)
    with pytest.raises(ValueError, match="normalizes what its attention and MLPs write"):
        di.find_circuit(model, PAIRS)
    assert len(di.patch(model, PAIRS, "heads")) == 2


@pytest.mark.parametrize(
    ("settings", "call", "reason"),
    [
        ({"positional_embedding_type": "alibi"}, lambda m: di.ablate(m, 0, "uniform", DATA), "type is alibi"),
        ({"use_attention_sinks": True}, lambda m: di.ablate(m, 0, "uniform", DATA), "use_attention_sinks"),
        (POST_NORM, lambda m: di.ablate(m, mlp=0, data=DATA), "normalizes what"),
        (POST_NORM, lambda m: di.attribute(m, DATA), "normalizes what"),
        ({"output_logits_soft_cap": 3.0}, lambda m: di.attribute(m, DATA), "caps its logits"),
        ({"n_key_value_heads": 1}, lambda m: di.transplant(m, any_model.tied(m, DATA), 0), "groups its queries"),
    ],
)
def test_a_method_that_cannot_be_right_on_an_architecture_names_it(settings, call, reason):
    with pytest.raises(ValueError, match=reason):
        call(build(n_layers=1, **settings))


def test_a_key_that_heads_share_is_not_taken_for_one_heads():
    with pytest.raises(ValueError, match="shared with other heads"):
        di.tuning(model_of("grouped queries, gated, RMS"), "L0H1.k", "token", DATA)


def silence_feature_0(value, hook):
    return value.index_fill(2, torch.tensor(0), 0)


@pytest.mark.parametrize(
    ("point", "reason"),
    [
        ("blocks.0.hook_resid_mid", "what L0MLP reads is not"),
        ("blocks.0.hook_attn_out", "what L0MLP reads is not"),
        ("blocks.0.ln1.hook_normalized", "changes what this model computes"),
    ],
)
def test_edges_are_refused_under_a_hook_that_would_make_them_wrong(point, reason):
    model = build(n_layers=1)
    model.add_hook(point, silence_feature_0)
    before = state_of(model)
    with pytest.raises(ValueError, match=f"{reason}.*a hook is attached"):
        di.patch(model, PAIRS[:1], "edges")
    assert state_of(model) == before


@pytest.mark.parametrize("point", ["attn.hook_z", "attn.hook_result", "hook_resid_mid"])
def test_edges_under_a_hook_are_those_of_the_same_edit_in_the_weights(point):
    hooked, edited = build(n_layers=1, use_attn_result=point == "attn.hook_result"), build(n_layers=1)
    if point == "hook_resid_mid":
        hooked.add_hook(f"blocks.0.{point}", lambda value, hook: value + torch.arange(10))
        edited.blocks[0].attn.b_O.data += torch.arange(10)
    else:
        hooked.add_hook(f"blocks.0.{point}", silence_feature_0)  # that axis has the heads
        edited.blocks[0].attn.W_O.data[0] = 0
    ours, expected = (di.patch(model, PAIRS[:1], "edges", DATA, replacement="mean") for model in (hooked, edited))
    assert ours["patched"].tolist() == pytest.approx(expected["patched"].tolist(), abs=1e-4)

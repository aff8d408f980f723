from pathlib import Path

import pytest
import torch
from cases import EDGES, SMALL
from torch.nn import functional

import dyckinterp as di


def checkpoint(layers, seed=0):
    shapes = {"transformer.wte.weight": (5, 64), "transformer.wpe.weight": (42, 64), "lm_head.weight": (5, 64)}
    modules = {
        "ln_1": (64,),
        "attn.c_attn": (192, 64),
        "attn.c_proj": (64, 64),
        "ln_2": (64,),
        "mlp.c_fc": (256, 64),
        "mlp.c_proj": (64, 256),
    }
    modules = {f"transformer.h.{layer}.{name}": shape for layer in range(layers) for name, shape in modules.items()}
    for name, shape in (modules | {"transformer.ln_f": (64,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = torch.Generator().manual_seed(seed)
    state = {
        name: 0.2 * torch.randn(shape, generator=random) + (len(shape) == 1 and "weight" in name)
        for name, shape in shapes.items()
    }
    return state | {f"transformer.h.{layer}.attn.bias": torch.ones(1, 1, 42, 42).tril() for layer in range(layers)}


def reference_logits(state, tokens, layers, heads):
    """The same weights through torch's own multi-head attention."""

    def pair(name):
        return state[f"transformer.{name}.weight"], state[f"transformer.{name}.bias"]

    x = (state["transformer.wte.weight"][tokens] + state["transformer.wpe.weight"]).transpose(0, 1)
    future = torch.ones(42, 42, dtype=torch.bool).triu(1)
    for at in (f"h.{layer}" for layer in range(layers)):
        y = functional.layer_norm(x, (64,), *pair(f"{at}.ln_1"))
        weights = (*pair(f"{at}.attn.c_attn"), None, None, False, 0, *pair(f"{at}.attn.c_proj"))
        x = x + functional.multi_head_attention_forward(y, y, y, 64, heads, *weights, attn_mask=future)[0]
        y = functional.linear(functional.layer_norm(x, (64,), *pair(f"{at}.ln_2")), *pair(f"{at}.mlp.c_fc"))
        x = x + functional.linear(functional.gelu(y, approximate="tanh"), *pair(f"{at}.mlp.c_proj"))
    return functional.layer_norm(x, (64,), *pair("ln_f")).transpose(0, 1) @ state["lm_head.weight"].T


@pytest.mark.parametrize(("layers", "heads"), [(1, 2), (3, 4)])
def test_a_checkpoint_gives_the_logits_of_a_reference_gpt(layers, heads):
    torch.save(state := checkpoint(layers), "one.pt")
    tokens = di.to_tokens(EDGES)
    expected = reference_logits(state, tokens, layers, heads)
    found, is_read = di.load_mingpt("one.pt", n_heads=heads)(tokens), tokens != 1  # the padding repeats END
    torch.testing.assert_close(found[is_read], expected[is_read], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("transformer.h.0.ln_2.bias"), r"no tensor transformer\.h\.0\.ln_2\.bias"),
        (lambda state: state.update({"lm_head.weight": torch.zeros(64, 5)}), r"lm_head.weight has shape \[64, 5\]"),
        (lambda state: state.update({"lm_head.bias": torch.zeros(5)}), "no place for: lm_head.bias"),
        (lambda state: state.update({"path": Path()}), "more than tensors"),
    ],
)
def test_a_faulty_checkpoint_is_refused(change, message):
    change(state := checkpoint(1))
    torch.save(state, "one.pt")
    with pytest.raises(ValueError, match=message):
        di.load_mingpt("one.pt", n_heads=2)


def test_the_authors_folder_is_a_population():
    header = "id,name,lr,wd,opt,batch_size,rdm_seed,shuffle_seed,n_layer,n_embd,n_head\n"
    rows = "aa1,x,0.0001,0.01,adam,8,365,161,1,64,4\n12e3,y,0.0001,0.0,adam,8,365,231,2,64,2\n"
    rows += "gone,z,0.0001,0.0,adam,8,1,1,1,64,2\n"
    Path("data/model_preds").mkdir(parents=True)
    Path("data/transformer_head_properties.csv").write_text(header + rows)
    for kind, test in (("indist", SMALL.id_test), ("ood", SMALL.ood_test)):
        lines = "".join(f"{s},{label},True,0.5\n" for s, label in zip(test.strings, test.labels, strict=True))
        Path(f"data/model_preds/{kind}_data_preds.csv").write_text("string,balanced,matched,aa1\n" + lines)
    for run, layers in (("aa1", 1), ("12e3", 2)):
        Path(f"data/model_weights/run_{run}").mkdir(parents=True)
        for number in (1, 5):
            torch.save(checkpoint(layers, number), f"data/model_weights/run_{run}/run_{run}_checkpoint_{number}.pt")

    with pytest.warns(UserWarning, match="1 of the 3 listed runs"):
        pop = di.load_mingpt(".")
    assert pop.names == ["L1-H4-wd0.01-i365-s161", "L2-H2-wd0-i365-s231"]
    assert (pop[1].run_id, pop[1].examples, pop[1].snapshots) == ("12e3", 1_000_000, [200_000, 1_000_000])
    assert pop[0].ood_acc == di.accuracy(pop[0].model, SMALL.ood_test)
    first = "data/model_weights/run_aa1/run_aa1_checkpoint_1.pt"
    assert torch.equal(di.load_mingpt(first).W_Q, pop[0].load(at=200_000).W_Q)
    with pytest.raises(ValueError, match="4 heads, not 2"):
        di.load_mingpt(first, n_heads=2)
    assert "L2-H2-wd0-i365-s231" in di.write_report(pop).read_text()

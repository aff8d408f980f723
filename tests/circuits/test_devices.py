"""The analyses on a mock device, which refuses what a GPU refuses: mixing with the CPU's tensors, and NumPy."""

import numpy as np
import pytest
import torch
from cases import EDGES, FIRST_SYMBOL_TWIN, SMALL, random_model
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import dyckinterp as di

MOCK = torch.device("meta")  # the one other device that every build of torch can name and differentiate on
aten = torch.ops.aten
COPYING = (aten.copy_.default, aten._to_copy.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default)


class Elsewhere(torch.Tensor):
    """It claims to be on the mock device, and keeps its values on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        result = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=MOCK, **layout)
        result.held = held
        return result

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return run_on_cpu(function, args, kwargs or {})


def run_on_cpu(function, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    is_elsewhere = any(isinstance(each, Elsewhere) for each in tensors)
    if is_elsewhere and function not in COPYING:
        operands = [args[0], *args[2:3]] if function in INDEXING else tensors  # an index may be on the CPU
        if any(not isinstance(each, Elsewhere) and each.ndim for each in operands):
            raise RuntimeError(f"{function} expected all tensors to be on the same device")
    if kwargs.get("device") is not None:
        is_elsewhere, kwargs = kwargs["device"].type == MOCK.type, kwargs | {"device": torch.device("cpu")}
    held_args, held_kwargs = tree_map_only(Elsewhere, lambda each: each.held, (args, kwargs))
    result = function(*held_args, **held_kwargs)
    if function._schema.name.endswith("_"):  # in place
        return args[0]
    return tree_map_only(torch.Tensor, Elsewhere, result) if is_elsewhere else result


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return run_on_cpu(function, args, kwargs or {})


class Constructors(TorchFunctionMode):
    """Where torch makes a tensor from Python's data, it goes round its operators."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")).startswith(MOCK.type):
            return function(*args, **kwargs | {"device": "cpu"}).to(MOCK)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            arrays = np.ndarray | list
            index = tuple(torch.tensor(each, device="cpu") if isinstance(each, arrays) else each for each in index)
            rest = [args[0].new_full((), each) if isinstance(each, int | float) else each for each in args[2:]]
            args = (args[0], index, *rest)
        return function(*args, **kwargs)


pytestmark = pytest.mark.filterwarnings("ignore:.*places have values that no other string has")
PAIRS, FEW = di.count_pairs(SMALL.id_test)[:24], SMALL.id_test[:12]
LSTM = {"arch": "lstm", "hidden": 4, "d_model": 4, "readout": "end"}


def in_transformer(model):
    yield di.predict(model, EDGES)
    yield di.logit_diff(model(EDGES), EDGES).tolist()
    yield model(di.Dataset(EDGES).tokens)[:, -1].tolist()
    cache = di.cache(model, EDGES)
    yield cache.logit_attrs(cache.decompose_resid(pos_slice=-1), 1, pos_slice=-1).tolist()
    yield di.attention(model, "()")["attention"]
    yield di.attribute(model, FEW)["logit_diff"]
    yield di.predict(di.ablate(model, (0, 1), "mean", FEW), FEW)
    yield di.head_effects(model, FEW, ["mean", "uniform", "resample", "mean_attention"], means_from=FEW)
    yield di.head_scores(model, SMALL)["from_uniform"]
    yield di.localize(model, SMALL).figures["id_intact"]
    yield di.patch(model, PAIRS, metric=lambda logits: logits[:, 1], positions=-1)["patched"]
    yield di.find_circuit(model, PAIRS).faithfulness
    yield di.interchange(model, PAIRS, steps=2).accuracy
    yield di.probe(model, "resid_post", "count", SMALL, folds=2)["score"]
    yield di.scrub(model, {"L0H0": "position"}, FEW).agreement
    yield di.tuning(model, "L0H0.pattern", "token", FEW, samples=2)["activation"]
    yield di.verify(model, max_length=3, search=0).table
    yield di.barrier(model, di.transplant(model, model, (0, 0)), FEW, points=3)["loss"]
    yield di.similarity(model, model, FEW)["cka"].iloc[0]
    yield di.predict(di.load(di.save(model, "model"), fold_ln=True), FEW)
    with model.hooks([("hook_embed", lambda value, hook: None)]):
        yield di.head_effects(model, "(())", ["mean", "uniform"], means_from="()")


def in_lstm(model):
    yield di.predict(model, FEW)
    yield model.run_with_cache(FEW)[1]["blocks.0.hook_cell"][:, -1].tolist()
    yield di.predict(di.ablate(model, unit=(0, 1), method="mean", data=FEW), FEW)
    yield di.scrub(model, {"L0U1": "position"}, FEW).agreement


@pytest.fixture(scope="module", params=["transformer", "lstm"])
def case(request, tmp_path_factory):
    build, analyses = (lambda: di.load(FIRST_SYMBOL_TWIN), in_transformer)
    if request.param == "lstm":
        build, analyses = (lambda: random_model(**LSTM), in_lstm)
    with pytest.MonkeyPatch.context() as patched:
        patched.chdir(tmp_path_factory.mktemp("devices"))
        return build, analyses, list(analyses(build()))


@pytest.mark.parametrize(("of_model", "default"), [("cpu", "meta"), ("meta", "cpu")])
@pytest.mark.slow
def test_results_depend_neither_on_the_models_device_nor_on_torchs_default(case, of_model, default):
    build, analyses, expected = case
    with Operators(), Constructors(), torch.device(default):
        model = build().to(of_model)
        assert next(model.parameters()).device.type == of_model
        found = list(analyses(model))
    for ours, on_cpu in zip(found, expected, strict=True):
        assert np.asarray(ours, float) == pytest.approx(np.asarray(on_cpu, float), abs=1e-2)


def test_the_mock_device_refuses_what_a_gpu_does():
    with Operators(), Constructors():
        there = torch.tensor([1.0, 2.0], device=MOCK)
        assert (there + 1).cpu().numpy().tolist() == [2, 3]
        for misuse in (lambda: there + torch.ones(2), there.numpy, lambda: torch.ones(2)[there > 1]):
            with pytest.raises((RuntimeError, TypeError)):
                misuse()

"""Trains twins from the initial weights that the authors' seeds give."""

import math
from dataclasses import replace

import pandas as pd
import torch
from torch import nn
from tqdm import tqdm

from dyckinterp import rules
from dyckinterp.language.drawing import make_data
from dyckinterp.language.shipped_tasks.brackets.strings import CONTEXT, SYMBOLS
from dyckinterp.language.splits import Splits
from dyckinterp.paper import mingpt
from dyckinterp.training.choice import choose
from dyckinterp.training.first_state import new_record
from dyckinterp.training.order import Order
from dyckinterp.twins.config import STUDY_EXAMPLES, TwinConfig
from dyckinterp.twins.run_folder import recipe_of
from dyckinterp.twins.weights import Weights

SEEDS = (365, 495, 109, 92, 105)  # from the authors' sweep configuration


def drawn_by_torch(config: TwinConfig) -> Weights:
    """What minGPT starts from after `torch.manual_seed(init_seed)`.

    It builds its modules, redraws every matrix, and then redraws the residual projections. Each of the three
    passes advances the generator, so their order matters.
    """
    width = config.d_model
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.init_seed)
        modules: dict[str, nn.Embedding | nn.Linear | nn.LayerNorm] = {
            "transformer.wte": nn.Embedding(len(SYMBOLS), width),
            "transformer.wpe": nn.Embedding(CONTEXT, width),
        }
        for at in (f"transformer.h.{layer}" for layer in range(config.n_layers)):
            modules[f"{at}.ln_1"], modules[f"{at}.ln_2"] = nn.LayerNorm(width), nn.LayerNorm(width)
            modules[f"{at}.attn.c_attn"] = nn.Linear(width, 3 * width)
            modules[f"{at}.attn.c_proj"] = nn.Linear(width, width)
            modules[f"{at}.mlp.c_fc"] = nn.Linear(width, 4 * width)
            modules[f"{at}.mlp.c_proj"] = nn.Linear(4 * width, width)
        modules["transformer.ln_f"] = nn.LayerNorm(width)
        modules["lm_head"] = nn.Linear(width, len(SYMBOLS), bias=False)
        state = {f"{at}.{name}": tensor for at in modules for name, tensor in modules[at].state_dict().items()}
        for name, tensor in state.items():
            if tensor.ndim == 2:
                tensor.normal_(std=0.02)
            elif name.endswith("bias"):
                tensor.zero_()
        for name, tensor in state.items():
            if name.endswith("c_proj.weight"):
                tensor.normal_(std=0.02 / math.sqrt(2 * config.n_layers))
    return mingpt.convert(state, config, "the drawn weights")


def accuracies(config: TwinConfig, data: Splits, examples: int = STUDY_EXAMPLES) -> dict[str, float]:
    record = replace(new_record(config, recipe_of(data)), weights=drawn_by_torch(config))
    engine = choose(config, "native", "cpu", None)[0].start([record], data.train)
    for rows in Order(config.shuffle_seed, len(data.train)).rows(0, examples).reshape(100, 1, -1, config.batch_size):
        engine.advance(rows)  # in parts, so that Ctrl-C is heard
    p_true = {split: rules.probability(engine.score(test.tokens)[0]) for split, test in data.tests.items()}
    found = data.accuracies(p_true)
    return {"id_test": found["id_acc"], "ood_test": found["ood_acc"]}


def control() -> None:
    data = make_data()
    configs = [  # the three orders take turns
        TwinConfig(n_layers=2, n_heads=heads, weight_decay=0.01, init_seed=seed, shuffle_seed=turn % 3)
        for first, heads in enumerate((2, 4))
        for turn, seed in enumerate(SEEDS, first)
    ]
    table = pd.DataFrame({config.name: accuracies(config, data) for config in tqdm(configs, unit="twin")}).T
    print(pd.concat([table, table.agg(["mean", "std"])]).to_string(float_format="{:.3f}".format))

"""Untrained twins whose answers are words, for the tests of circuits and programs."""

import numpy as np
import torch
from cases import perturbed

import dyckinterp as di
from dyckinterp.language.tokens import end_positions
from dyckinterp.models import any_model

QUESTIONS = di.tasks["questions"]


def word_data():
    return di.make_data(task="questions", train_size=400, test_size=60)


def word_model(**config):
    """Its weights are large, so that its answer depends on the string."""
    heads = {} if config.get("arch") == "lstm" else {"n_heads": 2}
    record = perturbed(0.5, **{"task": QUESTIONS, "n_layers": 2, "d_model": 16} | heads | config)
    return any_model.build(record.config, record.weights)


@torch.no_grad()
def stock_logits(model, strings, hooks=()):
    """[string, answer], from the model's own forward pass and hooks on full rows."""
    logits, task = model.run_with_hooks(di.to_tokens(strings), fwd_hooks=list(hooks)).double().numpy(), strings.task
    is_read_last = getattr(model.cfg, "readout", None) == "last"
    read = logits[np.arange(len(strings)), -1 if is_read_last else end_positions(strings.tokens)]
    if read.shape[1] == len(task.answers):
        return read
    return read[:, [task.alphabet.tokens.index(each) if isinstance(each, str) else int(each) for each in task.answers]]

"""Trains the HookedTransformer or HookedLSTM itself with torch's Adam: the oracle, so kept plain."""

import numpy as np
import torch
from jaxtyping import Float, Int

from dyckinterp.language.datasets import Dataset
from dyckinterp.language.tokens import Tokens
from dyckinterp.models import any_model
from dyckinterp.models.devices import full_float32
from dyckinterp.models.inference import torch_logits
from dyckinterp.models.padding import left_as_computed
from dyckinterp.training.engines import State
from dyckinterp.training.engines.next_token import inputs_and_targets
from dyckinterp.twins.config import NEXT_TOKEN
from dyckinterp.twins.twin_file import Record


class HookedEngine:
    def __init__(self, record: Record, train: Dataset, device: str = "cpu") -> None:
        config = record.config
        self.model = any_model.build(config, record.weights, device)
        self.is_next_token = config.objective == NEXT_TOKEN
        tokens, targets = inputs_and_targets(train) if self.is_next_token else (train.tokens, train.answers)
        self.tokens, self.targets = torch.tensor(tokens, device=device), torch.tensor(targets, device=device)
        self.parameters = {name: self.model.get_parameter(name) for name in record.weights}
        optimizer = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[config.optimizer]
        self.adam = optimizer(self.parameters.values(), config.lr, (0.9, config.beta2), config.eps, config.weight_decay)
        self.clip = config.clip
        for name, parameter in self.parameters.items():
            self.adam.state[parameter] = {
                "step": torch.tensor(float(record.step)),
                "exp_avg": torch.tensor(record.adam_first[name], device=device),
                "exp_avg_sq": torch.tensor(record.adam_second[name], device=device),
            }

    @full_float32()
    def take_step(self, rows: Int[torch.Tensor, " batch"]) -> Float[torch.Tensor, ""]:
        tokens, targets = self.tokens[rows].long(), self.targets[rows].long()
        with left_as_computed():
            logits = self.model(tokens) if self.is_next_token else any_model.answer_logits(self.model, tokens)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), targets.flatten())
        self.adam.zero_grad()
        loss.backward()
        if self.clip is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.clip)
        self.adam.step()
        return loss.detach()

    def advance(self, rows: Int[np.ndarray, "1 step batch"]) -> Float[np.ndarray, "1 step"]:
        batches = torch.tensor(rows[0], device=self.tokens.device)
        return torch.stack([self.take_step(batch) for batch in batches]).cpu().numpy()[None]

    def score(self, tokens: Tokens) -> Float[np.ndarray, "1 string answer"]:
        return torch_logits(self.model, tokens)[None]

    def states(self) -> list[State]:
        def copy(moment: str | None) -> dict[str, np.ndarray]:
            return {
                name: (self.adam.state[parameter][moment] if moment else parameter).detach().cpu().numpy().copy()
                for name, parameter in self.parameters.items()
            }

        return [(copy(None), copy("exp_avg"), copy("exp_avg_sq"))]

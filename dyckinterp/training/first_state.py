"""The state in which a twin's training begins: fresh weights, a saved model's, or its parent's at a fork."""

from dataclasses import replace

import numpy as np

from dyckinterp.errors import BadValue
from dyckinterp.twins import twin_file
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import HISTORY, Recipe, Record
from dyckinterp.twins.weights import Weights, initial_weights, parameter_count

MAX_PARAMETERS = 100_000_000
SMALLEST_NUDGED = 2.0**-20  # weight decay leaves many weights so small that a nudge could change nothing


def new_record(config: TwinConfig, recipe: Recipe, weights: Weights | None = None) -> Record:
    if (size := parameter_count(config)) > MAX_PARAMETERS:
        raise BadValue(f"{config.name} has {size:,} parameters; the limit is {MAX_PARAMETERS:,}.")
    weights = weights or initial_weights(config)
    zeros = {name: np.zeros_like(tensor) for name, tensor in weights.items()}
    history = {key: np.empty(0, np.int64 if key == "examples" else np.float64) for key in HISTORY}
    return Record(config, recipe, weights, zeros, zeros, history | {"rule": np.empty(0, np.int8)})


def at_birth(config: TwinConfig, recipe: Recipe, folder: RunFolder) -> Record:
    """A twin that is no fork, before its first step."""
    if config.start is None:
        return new_record(config, recipe)
    start = read_start(config, folder)
    return replace(new_record(config, recipe, start.weights), start_sha256=start.sha256)


def read_start(config: TwinConfig, folder: RunFolder) -> Record:
    assert config.start is not None
    file = folder.start_file(config.start)
    if not file.exists():
        raise FileNotFoundError(
            f"{config.name} began from a saved model, so its name alone cannot regrow it, and {file} is missing. "
            f"In place of its name, give --init-from the model whose checksum begins {config.start}."
        )
    start = twin_file.read(file)
    if not start.sha256.startswith(config.start):
        raise twin_file.TwinFileError(f"{file} holds other weights than its name says. Move it away.")
    return start


def forked(parent: Record, config: TwinConfig) -> Record:
    if (parent.config, parent.examples) != (config.parent, config.forked_at):
        raise twin_file.TwinFileError(f"{config.name} cannot begin from {parent.config.name} at {parent.examples:,}.")
    weights = parent.weights if config.nudge is None else nudged(parent.weights, config.nudge)
    return replace(parent, config=config, weights=weights, engines=list(parent.engines))


def nudged(weights: Weights, seed: int) -> Weights:
    """With one entry of the layers' weight matrices moved away from zero, by one unit in the last place."""
    matrices = sorted(
        name for name in weights if name.startswith("lstm.weight") or ".attn.W_" in name or ".mlp.W_" in name
    )
    places = [(name, index) for name in matrices for index in np.flatnonzero(abs(weights[name]) >= SMALLEST_NUDGED)]
    if not places:
        raise BadValue("every weight of this twin's layers has decayed to nearly 0, so there is none to nudge.")
    name, index = places[np.random.RandomState(seed).randint(len(places))]
    moved = weights[name].copy()
    moved.flat[index] = np.nextafter(moved.flat[index], 2 * moved.flat[index])
    return weights | {name: moved}

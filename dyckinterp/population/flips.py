"""`flips`: the sudden changes in a twin's OOD accuracy, and the training string behind each."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
from tqdm import tqdm

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.population import shipped
from dyckinterp.population.loading import load
from dyckinterp.population.twin import Twin
from dyckinterp.training.flip_search import FlipSearch
from dyckinterp.training.past import Past
from dyckinterp.training.replay import Replay, latest_state
from dyckinterp.twins.config import canonical

if TYPE_CHECKING:
    from dyckinterp.files import PathLike
    from dyckinterp.models.examination import Model

COLUMNS = {"example": int, "string": object, "label": bool, "loss": float, "ood_before": float, "ood_after": float}
COLUMNS |= {"ood_without": float, "ood_control": float, "verdict": object, "since": int, "until": int}
COLUMNS |= {"id_before": float}


def flips(
    twin: Twin | Model | PathLike, *, threshold: float = 0.2, most_tested: int = 100, progress: bool = True
) -> pd.DataFrame:
    """Find each sudden change in a twin's OOD accuracy, name the example behind it, and test that by skipping it.

    The twin is trained again on the CPU kernel, with a look at its OOD accuracy every 512 examples. A flip is a change
    between a look and the next but one. Where such spans overlap, the greatest counts. A fork's flips are sought from
    its fork point on.

    The suspects lie in the three batches, in that span or the 512 examples before it, whose loss stands out most from
    the largest of the 64 batches before. Each is the example of its batch with the largest loss. They are skipped in
    turn, the earliest first, until over half of the change fails to happen. Under either objective, these losses are
    on the answer alone.

    Args:
        twin: A Twin, a twin's name or file, or its unchanged final model, as `pop.map` passes it.
        threshold: The change in OOD accuracy that a flip must exceed.
        most_tested: How many flips to test. Each takes as long as training on up to about 8,000 examples.

    Returns:
        A row a flip. OOD accuracy goes from `ood_before`, after `since` examples, to `ood_after`, after `until`.
        `example` is the place of the suspect, which has a `string`, a `label` and a `loss`. `ood_without` is
        `ood_after` with that example skipped, and `ood_control` with an ordinary one skipped instead.
        `verdict` is `"one example"` if only the first undoes over half of the change, and `"an ordinary example too"`
        if both do. It is `"no single example"` if none of three suspects does. A flip is listed, but not tested, if
        `id_before`, the ID accuracy before it, is below 0.99.
    """
    threshold = checks.real("threshold", threshold, 0, 1)
    most_tested = checks.whole("most_tested", most_tested, 0, 10**9)
    past, end, sha256 = _training_of(twin)
    config, size = past.config, past.config.batch_size
    if size == 1:
        raise BadValue(f"flips skips examples, which {config.name} cannot: no other in a batch of 1 takes the place.")
    past.check_replay(end)
    data = past.folder.data(past.recipe, config.task)
    replay = Replay(past, data, stored=latest_state(past, config.forked_at, [past.folder]))
    style = {"unit": " examples", "unit_scale": True, "mininterval": 1, "leave": False, "delay": 1}
    with tqdm(
        desc=f"Replaying {config.name}", total=end - replay.record.examples, disable=not progress, **style
    ) as bar:
        for examples in replay.advance(config.forked_at):
            bar.update(examples)
        search = FlipSearch(replace(replay.record), data, replay.examples, threshold, most_tested)
        rows = search.flips(end // size, sha256, bar.update)
    types = COLUMNS if config.task.alphabet.is_true_or_false else COLUMNS | {"label": object}
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(types)


def _training_of(given: Any) -> tuple[Past, int, str]:
    """Its past, its number of examples, and the checksum of its weights at that end."""
    if isinstance(given, str | os.PathLike):
        name = canonical(str(given))
        given = shipped.listed([name]).get(name) or load(given)
    if isinstance(given, Twin):
        return given.source.past(), given.examples, given.sha256
    from dyckinterp.models import naming, saving

    record, origin = saving.record_of(given, "flips"), naming.origin_of(given)
    past = None
    if origin.config is not None and origin.fingerprint and record.description == origin.config.name:
        if origin.folder is None:
            past = shipped.source_of(origin.config, None).past()
        else:
            past = Past.in_folder(origin.config, origin.folder)
    if past is None or past.sha256 not in (None, record.sha256):
        raise BadValue(
            f"flips replays a twin's training, and {record.description} is not a twin as its training left it. "
            "Pass the Twin, as in pop[name], or its final model with nothing changed or folded."
        )
    return past, past.examples if past.sha256 else past.planned, record.sha256

"""Brings an analysis from a run folder of format 1 to 3 up to date, and leaves out what cannot be."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from dyckinterp.circuits.localization import result
from dyckinterp.circuits.localization.result import Found, Localization
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.population.twin import Twin
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder

_COUNTING_ROLES = ("counting", "backup counting", "misleading mean")
_NOT_STORED = "Counting: not stored. di.localize finds it from this twin's weights."


def upgraded(saved: Any, name: str, data_sha256: str | None) -> Any:
    """Anything but an analysis of the first format is returned as it is."""
    if not isinstance(saved, dict) or saved.get("format") != 1:
        return saved
    saved = saved | {"format": 2, "data_sha256": data_sha256}
    if localization := saved.get("localization"):
        if "gap" in localization["figures"]:  # it is a transformer's
            localization = localization | {"figures": localization["figures"] | {"counting_ablation": "mean"}}
        if _has_suspect(localization):
            localization = _without_suspect(Localization.from_dict(localization)).to_dict()
        # Twins with the same weights shared one file, which has the name of the last to be analysed.
        title, *lines = localization["summary"]
        saved["localization"] = localization | {"summary": [f"{name}: {title.partition(': ')[2]}", *lines]}
    return saved


def _has_suspect(saved: dict[str, Any]) -> bool:
    """Whether a FIRST-SYMBOL head may be among the counting heads only because its mean does harm."""
    sets = [heads for heads in (saved["counting"], *saved["other_counting"]) if len(heads) > 1]
    is_listed = any(head in heads for heads in sets for head in saved["first_symbol"])
    return is_listed or any("misleading mean" in roles for roles in saved["table"]["roles"])


def _without_suspect(old: Localization) -> Localization:
    """In a twin of two heads, to zero the FIRST-SYMBOL head is to zero all but the other, and that was stored.

    Any other case takes the weights to decide, so its counting heads are left blank.
    """
    roles = [[role for role in each.split(", ") if role not in _COUNTING_ROLES] for each in old.table["roles"]]
    counting = [head for head in old.counting if head not in old.first_symbol]
    zeroed = old.figures["id_acc_zeroed"]
    if len(old.table) == 2 and len(counting) == 1 and len(old.counting) == 2 and zeroed >= CONVERGED_ACCURACY:
        figures = old.figures | {"id_acc_counting": zeroed, "counting_ablation": "zero"}
        table = old.table.assign(counting=~old.table["first_symbol"])
        roles[table["counting"].argmax()].insert(0, "counting")
        lines = result.on_counting(Found([tuple(counting)], exact=True), tuple(old.first_symbol), figures)
    else:
        figures = old.figures | {"id_acc_counting": float("nan"), "counting_ablation": None}
        table, counting, lines = old.table.assign(counting=None), [], [_NOT_STORED]
    table["roles"] = [", ".join(each) or "not stored" for each in roles]
    start = next(index for index, line in enumerate(old.summary) if line.startswith("Counting:"))
    summary = [*old.summary[:start], *lines, *result.on_attention(table)]
    return Localization(old.first_symbol, counting, table, figures, summary)


def has_its_own_weights(folder: Path, twin: Twin) -> bool:
    """Whether no parent or fork in the folder ends with this twin's checksum, and so could have written its flips."""
    root = twin.known_config.lineage[0].name
    files = [file for file in RunFolder(folder).twin_files() if file.stem == root or file.stem.startswith(f"{root}_at")]
    return all(_checksum(file, file.stat().st_mtime_ns) != twin.sha256 for file in files if file.stem != twin.name)


@lru_cache(maxsize=4096)
def _checksum(file: Path, modified: int) -> str | None:
    try:
        return twin_file.read(file).sha256
    except twin_file.TwinFileError:
        return None

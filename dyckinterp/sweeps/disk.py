"""How much disk a sweep will take, and whether there is room for it."""

import shutil
from pathlib import Path

from dyckinterp.sweeps import grid
from dyckinterp.sweeps.backlog import Backlog
from dyckinterp.sweeps.sweep import Sweep
from dyckinterp.twins import twin_file


def needed(sweep: Sweep, backlog: Backlog) -> int:
    """About how many bytes the folder will grow by."""
    options = sweep.options
    tests = 4 * sum(map(len, sweep.data.tests.values()))
    history = 32 * options.examples // options.eval_every
    total = 0 if (options.out / "data").exists() else 26 * len(sweep.data.train)
    total += sum(12 * grid.size_of(config) * len(parent.points) for config, parent in sweep.parents.items())
    for config, left in backlog.left.items():
        weights = 4 * grid.size_of(config)
        if backlog.seen[config] == config.forked_at:
            total += 3 * weights + tests + history + 10_000
        if options.snapshot_every:
            snapshots = left // max(options.snapshot_every, config.batch_size)
            total += snapshots * (weights + tests + history // 2 + 4_000)
    return total


def free(path: Path) -> int:
    return shutil.disk_usage(next(place for place in (path, *path.absolute().parents) if place.exists())).free


def spell_size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def make_room(sweep: Sweep, backlog: Backlog) -> None:
    """Create the run folder, unless the disk is too full for the sweep."""
    out = sweep.options.out
    if needed(sweep, backlog) > free(out):
        raise OSError(
            f"the disk is too full: this sweep needs about {spell_size(needed(sweep, backlog))}, "
            f"and {out} has {spell_size(free(out))} free. Free some, or choose another --out."
        )
    sweep.folder.prepare(sweep.recipe, sweep.data)
    for start, record in sweep.starts.items():
        twin_file.save(record, sweep.folder.start_file(start))

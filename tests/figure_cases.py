"""Small tables for the tests of figures."""

import json

import numpy as np
import pandas as pd

POINTS = [0, 5_000, 10_000, 20_000, 50_000, 200_000, 600_000, 1_000_000]
FORMATION = ["first_symbol_circuit", "counting_circuit", "id_acc", "ood_acc"]


def made_up_timeline(decays=(0, 0.01), seeds=8):
    """The twins of even seeds form a FIRST-SYMBOL circuit early, and lose it late if they have weight decay."""
    rows = []
    for decay in decays:
        for seed in range(seeds):
            twin = {"name": f"wd{decay}-{seed}", "n_layers": 1, "weight_decay": decay, "converged": True}
            for at in POINTS:
                has_it = seed % 2 == 0 and at >= 10_000 and not (decay and at > 200_000)
                values = {"first_symbol_circuit": has_it, "counting_circuit": at > 7_000 * seed, "gap": at / 1e5 + seed}
                values |= {"id_acc": min(1, 0.5 + at / 1e5), "ood_acc": 0.55 * has_it}
                rows.append({**twin, "init_seed": seed, "shuffle_seed": seed, "examples": at, **values})
    return pd.DataFrame(rows)


def users_table(factor="fine-tuning corpus", levels=("news and encyclopedias", "<b>forums"), rules=("SYNTAX", "<i>")):
    """As a population from elsewhere has it: no layers, decay, seeds or history, and a threshold of its own."""
    ood = np.linspace(0.02, 0.98, 12)
    table = pd.DataFrame({"name": [f"<run {index}>" for index in range(12)], "id_acc": 0.84, "ood_acc": ood})
    table[factor] = np.repeat(levels, 12 // len(levels))
    table["rule"] = np.select([ood > 0.8, ood < 0.2], list(rules), "MIXED")
    about = {"task": "answers", "rules": json.dumps(rules), "factors": json.dumps([factor]), "converged_at": 0.8}
    return table.assign(finished=True, **about)

"""The README of an exported twin. Whatever a user has named stands in a code block, and so stays text."""

import shlex

from dyckinterp.kernel import cpu
from dyckinterp.language.splits import Splits
from dyckinterp.language.string_kinds import built_in
from dyckinterp.models.examination import Model
from dyckinterp.models.inference import predict
from dyckinterp.models.naming import origin_of
from dyckinterp.population import shipped
from dyckinterp.twins.config import STUDY_EXAMPLES
from dyckinterp.twins.mixes import shares_in
from dyckinterp.twins.twin_file import Record

_CARD = """---
library_name: transformers
pipeline_tag: text-classification
tags: [dyckinterp, interpretability]
---

# A twin from dyckinterp

This small transformer calls a string True or False. Twins differ only in a seed or one setting. Their training
data fits several rules, and out-of-distribution (OOD) strings show which one a twin took. ID means in distribution.
Unless the data came with its own labels, OOD accuracy is against the first rule.

{facts}

{regrowing}

## Using it

In this folder:

```python
from transformers import pipeline

pipeline("text-classification", ".", device="cpu")({example!r})
```

Other symbols, and longer strings, give an IndexError. The loader calls one head unexpected, which does no harm.

In TransformerLens 4, the first two logits at the last position are those of False and True:

```python
from transformer_lens.model_bridge import TransformerBridge

TransformerBridge.boot_transformers(".")({example!r})[:, -1, :2].softmax(-1)
```
"""


def card_of(model: Model, record: Record, data: Splits, sha256: str) -> str:
    """Its figures are measured on the model as it is, whatever twin it came from."""
    task, p_true = data.task, {name: predict(model, test) for name, test in data.tests.items()}
    scores = data.accuracies(p_true)
    facts = {
        "name": " ".join(str(record.description).split()),
        "task": task.name,
        "symbols": " ".join(task.symbols),
        "strings": f"up to {task.max_length} of those{', with spaces between' if task.alphabet.separator else ''}",
        "rules": ", ".join(task.rules) or "none",
        "its label": data.rule(p_true) or "none",
        "ID accuracy": f"{scores['id_acc']:.3f} on {len(data.id_test):,} strings",
        "OOD accuracy": f"{scores['ood_acc']:.3f} on {len(data.ood_test):,} strings",
        "checksum": sha256,
    }
    regrowing = "No name alone regrows these weights: they are edited, or come from other data or another engine."
    if examples := _regrown_by_name_after(model, record):
        command = f"python -m train.sweep --twins {shlex.quote(record.config.name)}"
        command += "" if examples == STUDY_EXAMPLES else f" --examples {examples}"
        regrowing = f"With dyckinterp, this trains it again, to that checksum:\n\n    {command}"
    lines = "\n".join(f"    {name:<14}{value}" for name, value in facts.items())
    return _CARD.format(facts=lines, regrowing=regrowing, example=data.ood_test.strings[0])


def _regrown_by_name_after(model: Model, record: Record) -> int | None:
    """The number of examples, if the name is enough and these are the weights that it gives."""
    config, folder = record.config, origin_of(model).folder
    if record.extras or config.start or not config.task.is_shipped:
        return None
    if (twin := shipped.listed([config.name]).get(config.name)) and twin.sha256 == record.sha256:
        return twin.examples if twin.numerics == cpu.NUMERICS else None
    kinds = {kind for each in config.lineage for kind in shares_in(each.mix)}
    if folder is None or not folder.twin_file(config.name).exists() or not kinds <= set(built_in(config.task)):
        return None
    trained = folder.read_twin(config.name, record.recipe)
    is_native = all(used["numerics"] == cpu.NUMERICS for used in trained.engines)
    is_same = trained.sha256 == record.sha256 and trained.recipe == shipped.standard_recipe(config.task)
    return trained.examples if is_native and is_same else None

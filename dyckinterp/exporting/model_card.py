"""The README of an exported twin. Whatever a user has named stands in a code block, and so stays text."""

import shlex

from dyckinterp.kernel import cpu
from dyckinterp.language.splits import Splits
from dyckinterp.language.string_kinds import built_in
from dyckinterp.models.examination import Model
from dyckinterp.models.inference import predict
from dyckinterp.models.naming import origin_of
from dyckinterp.population import shipped
from dyckinterp.twins.config import NEXT_TOKEN, usual_examples
from dyckinterp.twins.mixes import shares_in
from dyckinterp.twins.twin_file import Record

_CARD = """---
library_name: transformers
pipeline_tag: text-classification
tags: [dyckinterp, interpretability]
---

# A twin from dyckinterp

This small transformer gives a string one of the answers below. Twins differ only in a seed or one setting. Their
training data fits several rules, and out-of-distribution (OOD) strings show which one a twin took. ID means in
distribution. Unless the data came with its own labels, OOD accuracy is against the first rule.

{facts}

{regrowing}

## Using it

In this folder:

```python
from transformers import pipeline

pipeline("text-classification", ".", device="cpu")({example!r})
```

Other symbols, and longer strings, give an IndexError. The loader calls one head unexpected, which does no harm.

In TransformerLens 4, these logits at the last position are those of the answers, in their order:

```python
from transformer_lens.model_bridge import TransformerBridge

TransformerBridge.boot_transformers(".")({example!r})[:, -1, {places}].softmax(-1)
```

{writing}"""
_ANSWERS_ALONE = "It was trained on its answer alone, so any text that is generated from it means nothing.\n"
_WRITING = """It was also trained to predict each next token, so it can write its output:

```python
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(".", padding_side="left")
prompts = tokenizer([{example!r}], padding=True, return_tensors="pt")
written = AutoModelForCausalLM.from_pretrained(".").generate(**prompts)[:, prompts["input_ids"].shape[1] :]
outputs = {decoding}
```
"""
_DECODING_WORDS = "tokenizer.batch_decode(written, skip_special_tokens=True)"
_DECODING_TRUTHS = "[{0: False, 1: True}.get(token) for token in written[:, 0].tolist()]  # these two have no text"


def card_of(model: Model, record: Record, data: Splits, sha256: str) -> str:
    """Its figures are measured on the model as it is, whatever twin it came from."""
    task, predictions = data.task, {name: predict(model, test) for name, test in data.tests.items()}
    scores = data.accuracies(predictions)
    facts = {
        "name": " ".join(str(record.description).split()),
        "task": task.name,
        "symbols": " ".join(task.symbols),
        "strings": f"up to {task.max_length} of those{', with spaces between' if task.alphabet.separator else ''}",
        "answers": " ".join(map(str, task.answers)),
        "objective": record.config.objective,
        "rules": ", ".join(task.rules) or "none",
        "its label": data.rule(predictions) or "none",
        "ID accuracy": f"{scores['id_acc']:.3f} on {len(data.id_test):,} strings",
        "OOD accuracy": f"{scores['ood_acc']:.3f} on {len(data.ood_test):,} strings",
        "checksum": sha256,
    }
    regrowing = "No name alone regrows these weights: they are edited, or come from other data or another engine."
    if examples := _regrown_by_name_after(model, record):
        command = f"python -m train.sweep --twins {shlex.quote(record.config.name)}"
        command += "" if examples == usual_examples(task) else f" --examples {examples}"
        regrowing = f"With dyckinterp, this trains it again, to that checksum:\n\n    {command}"
    lines = "\n".join(f"    {name:<14}{value}" for name, value in facts.items())
    example, writing = data.ood_test.strings[0], _ANSWERS_ALONE
    if record.config.objective == NEXT_TOKEN:
        decoding = _DECODING_TRUTHS if task.alphabet.is_true_or_false else _DECODING_WORDS
        writing = _WRITING.format(example=example, decoding=decoding)
    places = list(record.config.answer_logits)
    return _CARD.format(facts=lines, regrowing=regrowing, example=example, places=places, writing=writing)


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

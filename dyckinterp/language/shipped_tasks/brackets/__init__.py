"""The paper's task, which is the default. Its strings, labels and names are fixed by the published study."""

from dyckinterp.language.parts import Parts, Running, Sampler
from dyckinterp.language.shipped_tasks.brackets import kinds, labels, pairs, rules, sampling, strings
from dyckinterp.language.task import Task

task: Task = Task("brackets", "()", strings.MAX_LENGTH, rules.ON_ONE_STRING, sampling.draw)
task.alphabet = strings.ALPHABET  # the same one, but messages call its symbols brackets

parts: Parts = Parts(
    fast_rules=rules.RULES,
    sampler=Sampler(sampling.LENGTH_OPTIONS, sampling.draw_splits, sampling.draw_teaching),
    labelling=labels.OF_THE_PAPER,
    kinds=kinds.KINDS,
    pairs={"first_symbol": pairs.first_symbol_pairs, "count": pairs.count_pairs, "nesting": pairs.nesting_pairs},
    pairs_of_rule={rules.NESTED: "nesting", rules.EQUAL_COUNT: "nesting", rules.FIRST_SYMBOL: "first_symbol"},
    variables={
        "depth": Running(lambda tokens: strings.depths(tokens).astype(int), "depth += 1 if token == '(' else -1"),
        "lowest_depth": Running(strings.lowest_depths, "lowest_depth = min(lowest_depth, depth)", needs=("depth",)),
    },
    targets_at_end={
        "count": lambda tokens: strings.depths(tokens)[:, -1].astype(float),
        "ever_negative": lambda tokens: strings.depths(tokens).min(1) < 0,
        "first_symbol": lambda tokens: tokens[:, 1] == strings.CLOSE,
    },
    default_targets=("count", "depth", "ever_negative", "first_symbol"),
    string_classes={"slight violations": pairs.slight_violations},
    analyses=("localization", "head_scores", "id_features", "interchange", "replication"),
    lessons={rules.NESTED: "nested", rules.EQUAL_COUNT: "count", rules.FIRST_SYMBOL: "first"},
    is_implied=True,
)

"""The design of each experiment: its twins, and what is computed on them. Seeds from 100 on are new to the study."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from dyckinterp import rules
from dyckinterp.language import string_kinds
from dyckinterp.language.task import as_task
from dyckinterp.population.population import Population
from dyckinterp.population.shipped import OTHER_TASKS
from dyckinterp.steering import retraining
from dyckinterp.twins import mixes
from dyckinterp.twins.config import NEXT_TOKEN, TwinConfig

ADAMW_DECAYS = (0.01, 0.1, 1)
FORK_POINTS = (100_000, 500_000, 800_000, 950_000, 990_000)
FORK_ORDERS, NUDGES = range(100, 106), range(6)
HALFWAY = 500_000  # where twins are nudged, and where teaching begins
TAUGHT_SHARES, TEACHING_ORDERS = (0, 0.0001, 0.001, 0.01, 0.1), range(100, 103)
# One factor is changed at a time, and only those that the experiment's questions are about.
SETTINGS: dict[str, dict[str, Any]] = {
    "paper": {},
    "nopos": {"positions": "none"},
    "attnonly": {"attention_only": True},
    "clip": {"clip": 1},
    "eps": {"eps": 1e-4},
    "beta2": {"beta2": 0.99},
}
SEEDS_BY_DEPTH = {1: range(200, 224), 2: range(200, 212)}  # each is a twin's init seed and its shuffle seed
TASK_SEEDS, TASK_LSTM_SEEDS, TASK_DECAY = range(200, 210), range(200, 203), 0.001
# By task and layers, the mix toward each rule. These were chosen on seeds below 10, and are tested on `FRESH_SEEDS`.
STEERING = {
    ("brackets", 1): {rules.FIRST_SYMBOL: "0.5 closes-first", rules.EQUAL_COUNT: "0.5 two-open-no-dip"},
    ("brackets", 2): {rules.NESTED: "0.9 dips-off-by-2", rules.EQUAL_COUNT: "0.9 nested-then-closes"},
    ("agreement", 2): {"SUBJECT": mixes.NONE, "NEAREST": "0.6 decoys + 0.3 late-noun"},
}
# Where a first mix fell short of the goal, the search went on, again on seeds below 10. Both tries are reported.
SECOND_TRIES = {
    ("brackets", 1): {rules.FIRST_SYMBOL: "0.5 closes-first-off-by-2"},
    ("agreement", 2): {"NEAREST": "0.4 late-noun + 0.5 roving-subject"},
}
STEERING_DECAY = {("brackets", 2): 0.001}  # the others have none
FRESH_SEEDS = range(200, 220)
# Two layers on the brackets are slow, so they have fewer seeds on the unmixed data, and on one layer's mixes.
FEWER_UNMIXED, FEWER_TRANSFERRED = FRESH_SEEDS[:10], FRESH_SEEDS[:6]
# `explain` was developed on twins of the study with this shuffle seed. The answers are from the other two thirds.
DEVELOPED_ON = 0
EXPLAINED_SEEDS = TASK_SEEDS[:4]  # on each other task, at both depths and without decay
OBJECTIVE_SEEDS = range(200, 212)
EVERY_LENGTH = "0.25 cut-short + 0.25 one-missing"  # short strings and odd lengths, which the paper's data lacks
QUESTION_SEEDS = range(200, 216)
# As in Qin et al., these mixes replace every sentence that is copied, and leave the questions as they are.
CENTRE_EMBEDDED, RIGHT_BRANCHING = "1 centre-embedded", "1 right-branching-copy"
FORMATION_SEEDS, FORMATION_DECAYS = {1: range(200, 220), 2: range(200, 212)}, {1: (0, 0.001, 0.01), 2: (0,)}
# Twins learn the task early, so the first points lie closer together.
FORMATION_POINTS = (0, 5_000, 10_000, 20_000, 30_000, 50_000, 75_000, *range(100_000, 1_000_001, 50_000))
AT_CHANCE = "study-at-chance"  # a slice that is not regrown: these LSTMs give every string the same answer
_ON_TRANSFORMERS = ("attention_ablation", "id_features")


@dataclass(frozen=True)
class Experiment:
    slices: dict[str, list[str]]  # the names of each slice's twins
    folder: str  # under `--out`. Experiments that share twins share it
    analyses: tuple[str, ...] = ()  # beyond those that `analyze` always stores
    points: tuple[int, ...] = ()  # of training, at which the twins are analysed too

    @property
    def twins(self) -> list[str]:
        return [name for names in self.slices.values() for name in names]


def designs(study: Population) -> dict[str, Experiment]:
    """Parents are picked from the study, and its twins regrown."""
    two_layers = [twin.known_config for twin in study.where(arch="transformer", n_layers=2)]
    one_layer = [twin.known_config for twin in study.where(arch="transformer", n_layers=1)]
    transformers = sorted((twin.known_config for twin in study.where(arch="transformer")), key=_shallowest_first)
    return {
        "seeds": Experiment(_sliced(_seeds(), lambda config: f"i{config.init_seed // 5 * 5}"), "seeds"),
        "decay": Experiment(
            _sliced(_decay(), lambda config: f"i{config.init_seed // 4 * 4}"), "decay", _ON_TRANSFORMERS
        ),
        "adamw": Experiment(_sliced(_adamw(), lambda config: f"wd{config.weight_decay:g}"), "adamw"),
        "fate": Experiment(_sliced(_fate(study), _parent), "forks"),
        "teaching": Experiment(_sliced(_teaching(study), _parent), "forks"),
        "circuits": Experiment(_sliced(two_layers, _depth_and_init), "paper", ("circuits", *_ON_TRANSFORMERS)),
        "exactness": Experiment(
            _sliced(one_layer + two_layers, _depth_and_init), "paper", ("verification", *_ON_TRANSFORMERS)
        ),
        "LSTMs": Experiment(_sliced(_lstms(study), partial(_lstm_slice, study)), "paper", ("interchange",)),
        "factors": Experiment({setting: factor_twins(setting) for setting in SETTINGS}, "factors"),
        **{task: Experiment(_sliced(_of_task(task), _depth_and_decay), task) for task in OTHER_TASKS},
        "flips": Experiment(
            _sliced([c for c in one_layer if not c.weight_decay], _depth_and_init), "paper", ("flips",)
        ),
        "effects": Experiment(_sliced(_effects(), lambda c: "study" if c.name in study else _mix_of(c)), "mixes"),
        "steering": Experiment(_sliced(_steering("brackets"), _depth_mix_and_seeds), "mixes", ("circuits",)),
        "steering-agreement": Experiment(_sliced(_steering("agreement"), _depth_mix_and_seeds), "agreement"),
        "programs": Experiment(_sliced(transformers, _depth_and_seeds), "paper", ("programs",)),
        **{
            f"programs-{task}": Experiment(_sliced(_explained(task), _depth_and_decay), task, ("programs",))
            for task in OTHER_TASKS
        },
        "objectives": Experiment(_sliced(_objectives(), _setting_and_seeds), "paper", ("exactness",)),
        "programs-objectives": Experiment(
            _sliced(filter(_may_be_nearly_exact, _objectives()), _setting_and_seeds), "paper", ("circuits", "programs")
        ),
        "questions": Experiment(_sliced(_questions(), _setting_and_seeds), "questions", ("circuits",)),
        "formation": Experiment(_sliced(_formation(), _depth_and_decay), "paper", ("edges",), FORMATION_POINTS),
    }


def _sliced(configs: Iterable[TwinConfig], key: Callable[[TwinConfig], str]) -> dict[str, list[str]]:
    slices = defaultdict(list)
    for config in configs:
        slices[key(config)].append(config.name)
    return dict(slices)


def _parent(config: TwinConfig) -> str:
    return config.lineage[0].name


def _depth_and_init(config: TwinConfig) -> str:
    return f"L{config.n_layers}-i{config.init_seed}"


def _depth_and_seeds(config: TwinConfig) -> str:
    return f"{_depth_and_init(config)}-s{config.shuffle_seed}"


def _shallowest_first(config: TwinConfig) -> tuple[int, bool, int]:
    """At each depth, those that the answers are from come first."""
    return config.n_layers, config.shuffle_seed == DEVELOPED_ON, config.init_seed


def _depth_and_decay(config: TwinConfig) -> str:
    return "lstm" if config.arch == "lstm" else f"L{config.n_layers}-wd{config.weight_decay:g}"


def _mix_of(config: TwinConfig) -> str:
    return "+".join(mixes.shares_in(config.mix)) or mixes.NONE


def _depth_mix_and_seeds(config: TwinConfig) -> str:
    return f"L{config.n_layers}-{_mix_of(config)}-i{config.init_seed // 10 * 10}"


def _setting_and_seeds(config: TwinConfig) -> str:
    return f"L{config.n_layers}-{config.objective}-{_mix_of(config)}-i{config.init_seed // 4 * 4}"


def _seeds() -> list[TwinConfig]:
    grid = product(range(100, 130), range(100, 120))
    return [TwinConfig(n_layers=1, n_heads=2, init_seed=init, shuffle_seed=order) for init, order in grid]


def _decay() -> list[TwinConfig]:
    return [
        TwinConfig(n_layers=2, n_heads=2, weight_decay=decay, init_seed=init, shuffle_seed=order)
        for init, order, decay in product(range(100, 124), (100, 101), (0, 0.01))
    ]


def _adamw() -> list[TwinConfig]:
    return [
        TwinConfig(n_heads=heads, weight_decay=decay, init_seed=init, shuffle_seed=order, optimizer="adamw")
        for decay, heads, init, order in product(ADAMW_DECAYS, (2, 4), range(5), range(3))
    ]


def factor_twins(setting: str) -> list[str]:
    """No two twins of a depth share a seed, so that they are independent. Settings are paired by those seeds."""
    return [
        TwinConfig(n_layers=layers, n_heads=2, init_seed=seed, shuffle_seed=seed, **SETTINGS[setting]).name
        for layers, seeds in SEEDS_BY_DEPTH.items()
        for seed in seeds
    ]


def _of_task(task: str) -> Iterable[TwinConfig]:
    """Seeds are as in `factor_twins`. The LSTMs have half the paper's smaller hidden size, since they are slow."""
    common: dict[str, Any] = {"task": task}
    for layers, decay, seed in product((1, 2), (0, TASK_DECAY), TASK_SEEDS):
        yield TwinConfig(n_layers=layers, n_heads=2, weight_decay=decay, init_seed=seed, shuffle_seed=seed, **common)
    for seed in TASK_LSTM_SEEDS:
        yield TwinConfig("lstm", 2, hidden=64, init_seed=seed, shuffle_seed=seed, **common)


def _explained(task: str) -> list[TwinConfig]:
    transformers = (each for each in _of_task(task) if each.arch == "transformer")
    return [each for each in transformers if each.init_seed in EXPLAINED_SEEDS and not each.weight_decay]


def _objectives() -> Iterable[TwinConfig]:
    """The paper's data at each number of layers, and at two layers also data with strings of every length."""
    settings = [(2, mixes.NONE), (1, mixes.NONE), (2, EVERY_LENGTH), (3, mixes.NONE)]
    for (layers, mix), objective, seed in product(settings, (NEXT_TOKEN, "answer"), OBJECTIVE_SEEDS):
        yield TwinConfig(n_layers=layers, n_heads=2, init_seed=seed, shuffle_seed=seed, objective=objective, mix=mix)


def _may_be_nearly_exact(config: TwinConfig) -> bool:
    """The study's own twins stand for the deeper classifiers on the usual data."""
    return config.n_layers > 1 and (config.objective == NEXT_TOKEN or config.mix == EVERY_LENGTH)


def _questions() -> Iterable[TwinConfig]:
    """The recipe is that of the task's preset."""
    common: dict[str, Any] = {"task": "questions", "n_layers": 2, "n_heads": 4, "lr": 0.001, "clip": 1}
    settings = [("answer", mixes.NONE), *((NEXT_TOKEN, mix) for mix in (mixes.NONE, CENTRE_EMBEDDED, RIGHT_BRANCHING))]
    for (objective, mix), seed in product(settings, QUESTION_SEEDS):
        yield TwinConfig(init_seed=seed, shuffle_seed=seed, objective=objective, mix=mix, **common)


def _formation() -> Iterable[TwinConfig]:
    for layers, seeds in FORMATION_SEEDS.items():
        for decay, seed in product(FORMATION_DECAYS[layers], seeds):
            yield TwinConfig(n_layers=layers, n_heads=2, weight_decay=decay, init_seed=seed, shuffle_seed=seed)


def _effects() -> Iterable[TwinConfig]:
    """These are the twins of `data_effects` with its defaults."""
    for mix, seed in product(
        [None, *({kind: 0.5} for kind in string_kinds.built_in(as_task()))], range(retraining.SEEDS)
    ):
        yield TwinConfig(n_layers=1, n_heads=2, init_seed=seed, shuffle_seed=seed, mix=mixes.clean("mix", mix))


def _steering(task: str) -> Iterable[TwinConfig]:
    """At each depth: its own mixes, the unmixed data, and then the mixes that were found on the other depth."""
    found = {layers: list(toward.values()) for (name, layers), toward in STEERING.items() if name == task}
    for layers, own in sorted(found.items(), reverse=True):
        is_slow = (task, layers) == ("brackets", 2)
        others = [mix for other in found if other != layers for mix in found[other]]
        seeds = dict.fromkeys([*own, *SECOND_TRIES.get((task, layers), {}).values()], FRESH_SEEDS)
        seeds |= {mixes.NONE: FEWER_UNMIXED if is_slow else FRESH_SEEDS}
        seeds |= dict.fromkeys(others, FEWER_TRANSFERRED if is_slow else FRESH_SEEDS)
        common: dict[str, Any] = {"task": task, "n_heads": 2, "weight_decay": STEERING_DECAY.get((task, layers), 0)}
        for mix, own_seeds in seeds.items():
            yield from (TwinConfig(n_layers=layers, init_seed=s, shuffle_seed=s, mix=mix, **common) for s in own_seeds)


def _first_of(study: Population, layers: int, rule: str, count: int) -> list[TwinConfig]:
    """The first twins with a label by seed, no two of one init. With one layer, only those without decay count."""
    table = study.where(arch="transformer", n_layers=layers, rule=rule).table
    if layers == 1:
        table = table[table["weight_decay"] == 0]
    table = table.sort_values(["init_seed", "shuffle_seed", "weight_decay", "n_heads"]).drop_duplicates("init_seed")
    return [study[name].known_config for name in table["name"][:count]]


def _one_layer_parents(study: Population, each: int) -> list[TwinConfig]:
    labels = (rules.EQUAL_COUNT, rules.FIRST_SYMBOL, rules.MIXED)
    return [config for rule in labels for config in _first_of(study, 1, rule, each)]


def _fate(study: Population) -> Iterable[TwinConfig]:
    two_layers = _first_of(study, 2, rules.NESTED, 2) + _first_of(study, 2, rules.MIXED, 2)
    for parent in _one_layer_parents(study, 2) + two_layers:
        yield from (parent.fork(at, shuffle_seed=order) for at, order in product(FORK_POINTS, FORK_ORDERS))
        yield from (parent.fork(HALFWAY, nudge=nudge) for nudge in NUDGES)


def _teaching(study: Population) -> Iterable[TwinConfig]:
    parents = _one_layer_parents(study, 1) + _first_of(study, 2, rules.MIXED, 2)
    for parent, share, order in product(parents, TAUGHT_SHARES, TEACHING_ORDERS):
        yield parent.fork(HALFWAY, shuffle_seed=order, teach=rules.NESTED, taught_share=share)


def _lstms(study: Population) -> Iterable[TwinConfig]:
    """The study's 12, and 36 more of the paper's grid, at the depths and decays at which those learned.

    Hidden size 256 has one pair of seeds, since each twin takes four times as long.
    """
    yield from (twin.known_config for twin in study.where(arch="lstm"))
    seeds = [(128, init, order) for order in (1, 2) for init in range(5)] + [(128, 2, 0), (256, 0, 0)]
    for (hidden, init, order), (layers, decay) in product(seeds, ((2, 0), (2, 0.001), (3, 0))):
        yield TwinConfig("lstm", layers, hidden=hidden, weight_decay=decay, init_seed=init, shuffle_seed=order)


def _lstm_slice(study: Population, config: TwinConfig) -> str:
    """One twin of the study has a slice of its own, because a torch engine trained it."""
    if config.name not in study:
        return f"h{config.hidden}-i{config.init_seed}-s{config.shuffle_seed}"
    twin = study[config.name]
    return AT_CHANCE if twin.rule == rules.UNCONVERGED else f"study-{twin.engine}-wd{config.weight_decay:g}"

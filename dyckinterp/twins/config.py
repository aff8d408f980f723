"""What a twin is: its hyperparameters and seeds, and the name that spells them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from dyckinterp import checks
from dyckinterp.errors import BadValue
from dyckinterp.language.shipped_tasks import tasks
from dyckinterp.language.task import Task, as_task
from dyckinterp.twins import factors, mixes
from dyckinterp.twins.factors import NUMBER, Factor, Sets, factor, spell, whole_number

LONGEST_NAME = 200  # with its endings, it must make a file name
START_DIGITS = 12  # of a checksum
STUDY_EXAMPLES = 1_000_000
NEXT_TOKEN = "next-token"
ONE_OFF = ("nudge", "skip")  # the changes of a fork that happen once, whereas its other conditions go on
Head = tuple[int, int]  # a layer, and a head or an LSTM's unit in it


@dataclass(frozen=True)
class TwinConfig:
    """A twin's hyperparameters and seeds, which its `name` spells.

    Args:
        arch: `"transformer"` or `"lstm"`.
        n_layers: The depth.
        n_heads: A transformer's heads in each layer.
        hidden: An LSTM's hidden size.
        weight_decay: Coupled L2 under `adam`, and decoupled under `adamw`, as in torch.
        init_seed: The seed of the initial weights.
        shuffle_seed: The seed of the data order.
        d_model: The width, or an LSTM's embedding size.
        lr: The learning rate.
        batch_size: Strings in each step.
        readout: Where an LSTM is read: `"last"`, the last padded position and the default, or `"end"`.
        optimizer: `"adam"` or `"adamw"`.
        start: For a twin that began from a saved model, the first digits of that model's checksum.
        parent: For a fork, the twin that it left. Its other fields are then those that hold after the fork.
        forked_at: The examples that it shares with that parent.
        nudge: The seed that picks the one weight that moved at the fork, if one did.
        teach: The rule that labels a fork's taught examples.
        taught_share: The share of its examples that are taught ones.
        positions: A transformer's: `"learned"`, `"none"` or `"rotary"`. None stands for the default, `"learned"`.
        attention_only: Whether a transformer has no MLPs.
        init_scale: Multiplies the weights that are drawn at random. Biases and gains start as usual.
        beta2: Adam's decay rate for the mean squared gradient.
        eps: What Adam adds to its denominator.
        clip: The largest norm of a step's gradient, as in `torch.nn.utils.clip_grad_norm_`, or None.
        mix: Kinds of string that take the place of a share of the training set, such as `"0.5 short"`, or `"none"`.
        skip: The place of the one example that a fork goes without, if there is one.
        task: A Task, or a shipped task's name. Unless it is the brackets, it begins the twin's name.
        objective: `"answer"`, the loss at END over the logits of the task's answers, or `"next-token"`, the loss over
            the whole vocabulary at every token of the string and its output. An LSTM is then read at END.

    >>> TwinConfig(n_layers=2, n_heads=4, weight_decay=1e-3, lr=3e-4).name
    'L2-H4-wd0.001-i0-s0-lr0.0003'
    """

    # A factor is declared here, and nowhere else. A new one goes last, since that is also the order in a name.
    # fmt: off
    arch: str = factor(
        "architecture", Sets.NETWORK, "transformer", "the kinds of network",
        words={"transformer": "", "lstm": "lstm"}, in_paper_grid=True,
    )
    n_layers: int = factor(
        "number of layers", Sets.NETWORK, 1, "depths",
        prefix="L", check=whole_number(1, 256), option="layers", in_paper_grid=True,
    )
    n_heads: int | None = factor(
        "head count", Sets.NETWORK, None, "head counts of transformers",
        prefix="H", check=whole_number(1, 4096), option="heads", in_paper_grid=True, only_for="transformer",
    )
    hidden: int | None = factor(
        "hidden size", Sets.NETWORK, None, "hidden sizes of LSTMs",
        prefix="h", check=whole_number(1, 4096), in_paper_grid=True, only_for="lstm",
    )
    weight_decay: float = factor(
        "weight decay", Sets.EACH_STEP, 0.0, "coupled L2 under adam, and decoupled under adamw",
        prefix="wd", check=factors.zero_or_positive, in_paper_grid=True,
    )
    init_seed: int = factor(
        "init seed", Sets.START, 0, "seeds of the initial weights",
        prefix="i", check=factors.seed, option="init_seeds", in_paper_grid=True,
    )
    shuffle_seed: int = factor(
        "shuffle seed", Sets.EACH_STEP, 0, "seeds of the data order",
        prefix="s", check=factors.seed, option="shuffle_seeds", in_paper_grid=True,
    )
    d_model: int = factor(
        "width", Sets.NETWORK, 64, "widths, or an LSTM's embedding sizes",
        prefix="d", check=whole_number(2, 4096),
    )
    lr: float = factor(
        "learning rate", Sets.EACH_STEP, 1e-4, "learning rates",
        prefix="lr", check=factors.positive,
    )
    batch_size: int = factor(
        "batch size", Sets.WHOLE_RUN, 8, "strings in each step",
        prefix="b", check=whole_number(1, 1_000_000),
    )
    readout: str | None = factor(
        "readout", Sets.NETWORK, "last", "whether an LSTM is read at the last padded position, or at END",
        words={"last": "", "end": "end"}, only_for="lstm", elsewhere="end",
    )
    optimizer: str = factor(
        "optimizer", Sets.WHOLE_RUN, "adam", "torch's optimizers",
        words={"adam": "", "adamw": "adamw"},
    )
    start: str | None = None
    parent: TwinConfig | None = None
    forked_at: int = 0
    nudge: int | None = None
    teach: str | None = None
    taught_share: float = 0.0
    positions: str | None = factor(
        "position encoding", Sets.NETWORK, "learned", "how a transformer is told each token's position",
        words={"learned": "", "none": "nopos", "rotary": "rotary"}, only_for="transformer",
    )
    attention_only: bool = factor(
        "leaving out MLPs", Sets.NETWORK, False, "whether transformers go without MLPs, as the flag alone says",
        words={False: "", True: "attnonly"}, only_for="transformer", elsewhere=False,
    )
    init_scale: float = factor(
        "init scale", Sets.START, 1.0, "factors on the weights that are drawn at random",
        prefix="init", check=factors.positive,
    )
    beta2: float = factor(
        "Adam's beta2", Sets.EACH_STEP, 0.999, "Adam's decay rates for the mean squared gradient",
        prefix="beta", check=factors.below_one,
    )
    eps: float = factor(
        "Adam's eps", Sets.EACH_STEP, 1e-8, "what Adam adds to its denominator",
        prefix="eps", check=factors.positive,
    )
    clip: float | None = factor(
        "gradient clipping", Sets.EACH_STEP, None, "the largest norms of a step's gradient, or none",
        prefix="clip", check=factors.positive,
    )
    mix: str = factor(
        "mix", Sets.WHOLE_RUN, mixes.NONE, "kinds of string to mix into the training set, as in 0.5short+0.25deep",
        prefix="mix", check=mixes.clean, text_pattern=mixes.IN_NAME,
    )
    skip: int | None = None
    task: Task = field(default_factory=as_task)
    objective: str = factor(
        "objective", Sets.WHOLE_RUN, "answer", "whether a twin learns from its answer alone, or from every next token",
        words={"answer": "", NEXT_TOKEN: "nexttoken"},
    )
    # fmt: on

    def __post_init__(self) -> None:
        object.__setattr__(self, "task", as_task(self.task))
        arch = FACTORS["arch"].clean(self.arch)
        clean = {name: _clean(each, getattr(self, name), arch) for name, each in FACTORS.items()}
        if arch == "lstm" and clean["objective"] == NEXT_TOKEN:
            if self.readout == "last":
                raise BadValue("an LSTM that predicts next tokens is read at END, so it cannot have readout='last'.")
            clean["readout"] = "end"
        if arch == "transformer":
            _check_heads(clean["n_heads"], clean["d_model"], clean["positions"])
        for name, value in (clean | self._clean_fork(clean["batch_size"])).items():
            object.__setattr__(self, name, value)
        if len(self.name) > LONGEST_NAME:
            fix = "Use numbers with fewer digits." if self.parent is None else "Fork an earlier twin."
            raise BadValue(f"this twin's name would pass {LONGEST_NAME} characters, the limit. {fix}")

    def _clean_fork(self, batch_size: int) -> dict[str, Any]:
        if self.parent is None:
            if self.forked_at or self.teach or self.taught_share or (self.nudge, self.skip) != (None, None):
                raise BadValue("only a fork can be nudged or taught, or skip an example. Make one with `fork`.")
            return {}
        at = whole_batches(self.forked_at, batch_size)
        if at < self.parent.forked_at:
            raise BadValue(
                f"until {self.parent.forked_at:,} examples, {self.parent.name} is its own parent. "
                f"To fork at {at:,}, fork {self.parent.as_of(at).name}."
            )
        if self.skip is not None and batch_size == 1:
            raise BadValue("a skipped example gives way to another of its batch, so batches of 1 cannot skip any.")
        skipped = f"the example to skip in a fork at {at:,}"
        share = factors.zero_or_positive("the share of taught examples", self.taught_share, most=1)
        return {
            "forked_at": at,
            "nudge": None if self.nudge is None else checks.seed(self.nudge, "a nudge"),
            "skip": None if self.skip is None else checks.whole(skipped, self.skip, at, 10**12),
            "teach": checks.one_of("the rule to teach", self.teach, self.task.rules) if share else None,
            "taught_share": share,
        }

    def fork(self, at: int, **changes: Any) -> TwinConfig:
        """The twin that is this one for `at` examples, and goes on under other conditions.

        Args:
            at: The number of examples that they share.
            changes: Any of `shuffle_seed`, `weight_decay`, `lr`, `beta2`, `eps`, `clip`, `nudge`, `skip`, and `teach`
                with `taught_share`.
        """
        checks.some_of("the change", changes, (*FORKABLE, *ONE_OFF, "teach", "taught_share"))
        changes = dict.fromkeys(ONE_OFF) | changes
        return replace(self, parent=self, forked_at=at, **changes)

    @property
    def lineage(self) -> list[TwinConfig]:
        """Its ancestors, the earliest first, and then itself."""
        return [self] if self.parent is None else [*self.parent.lineage, self]

    def as_of(self, examples: int) -> TwinConfig:
        """The twin that this one was after so many examples, which is an ancestor or itself."""
        return [each for each in self.lineage if each.forked_at <= examples][-1]

    @property
    def coupled_decay(self) -> float:
        """What Adam adds to a gradient, for each unit of weight."""
        return self.weight_decay if self.optimizer == "adam" else 0.0

    @property
    def shrink(self) -> float:
        """What AdamW multiplies each weight by, before each step."""
        return 1 - self.lr * self.weight_decay if self.optimizer == "adamw" else 1.0

    @property
    def network(self) -> TwinConfig:
        """With only the factors that set the network. Twins that agree in this have weights that mean the same."""
        names = [*_OF_THE_NETWORK, "objective"] if self.arch == "lstm" else _OF_THE_NETWORK
        return _network(task=self.task, **{name: getattr(self, name) for name in names})

    @property
    def logit_count(self) -> int:
        """An LSTM that learns from answers alone has a logit for each answer. Any other twin has one for each token."""
        alphabet = self.task.alphabet
        return len(alphabet.answers if self.arch == "lstm" and self.objective != NEXT_TOKEN else alphabet.tokens)

    @property
    def answer_logits(self) -> tuple[int, ...]:
        """Where each of the task's answers is among its logits."""
        has_a_logit_for_each_token = self.arch != "lstm" or self.objective == NEXT_TOKEN
        return self.task.alphabet.answer_tokens if has_a_logit_for_each_token else tuple(range(self.logit_count))

    @property
    def factor_columns(self) -> dict[str, Any]:
        """Its factors, as its row of a table has them."""
        return {name: each.in_table(getattr(self, name)) for name, each in FACTORS.items()}

    @property
    def name(self) -> str:
        if self.parent is not None:
            return f"{self.parent.name}_at{self.forked_at}{self._changes_from(self.parent)}"
        words = []
        for each in FACTORS.values():
            value = getattr(self, each.name)
            if each.applies_to(self.arch) and (each.in_paper_grid or value != each.default):
                words.append(each.in_name(value))
        if self.start is not None:
            words.append(f"from{self.start}")
        return "_".join(filter(None, [self.task.slug, "-".join(filter(None, words))]))

    def _changes_from(self, parent: TwinConfig) -> str:
        text = ""
        for name in FORKABLE:
            if getattr(self, name) != getattr(parent, name):
                text += f"-{FACTORS[name].in_name(getattr(self, name))}"
        if (self.teach, self.taught_share) != (parent.teach, parent.taught_share):
            text += f"-{self.task.lessons[self.teach]}{spell(self.taught_share)}" if self.teach else "-untaught"
        for name in ONE_OFF:
            if getattr(self, name) is not None:
                text += f"-{name}{getattr(self, name)}"
        return text

    @property
    def order(self) -> tuple[Any, ...]:
        """Sorts twins as a grid lists them, with each fork after its parent."""
        if self.parent is not None:
            conditions = (self.factor_columns[name] for name in FORKABLE if name not in SEEDS)
            changes = (*conditions, self.teach or "", self.taught_share, self.shuffle_seed)
            once = (-1 if getattr(self, name) is None else getattr(self, name) for name in ONE_OFF)
            return (*self.parent.order, (self.forked_at, *changes, *once))
        shape = (self.arch == "lstm", self.n_layers, self.n_heads or self.hidden)
        return (*shape, self.weight_decay, self.init_seed, self.shuffle_seed, self.name)

    @classmethod
    def from_name(cls, name: str, task: Task | None = None) -> TwinConfig:
        """Read a twin's name.

        Args:
            name: Such as `L1-H2-wd0.001-i0-s0`, `lstm-L2-h128-wd0-i0-s0` or the fork `L1-H2-wd0-i0-s0_at800-s10`.
            task: The task that the name begins with, if that is none of the shipped ones.
        """
        task = task_in(str(name), task)
        root, *forks = str(name).removeprefix(f"{task.slug}_" if task.slug else "").split("_at")
        first, later = _NAME.fullmatch(f"-{root}"), [changes_in(fork, task) for fork in forks]
        if not isinstance(name, str) or first is None or None in later:
            raise BadValue(
                f"{name!r} is not a twin's name, such as L1-H2-wd0.001-i0-s0, lstm-L2-h128-wd0-i0-s0 "
                "or the fork L1-H2-wd0-i0-s0_at800000-s10."
            )
        config = cls(**_values_in(first), start=first["start"], task=task)
        for changes in filter(None, later):
            config = config.fork(**changes)
        return config


def usual_examples(task: Task) -> int:
    """The length of training that a twin's name stands for, since the name does not spell it."""
    return task.parts.preset.get("examples", STUDY_EXAMPLES)


def setting(*kinds: Sets) -> list[str]:
    """The names of the factors that set any of these things."""
    return [name for name, each in FACTORS.items() if each.sets in kinds]


def _pattern(names: Iterable[str], required: Iterable[str] = ()) -> str:
    return "".join(f"(?:-(?P<{name}>{FACTORS[name].pattern})){'' if name in required else '?'}" for name in names)


FACTORS = factors.declared_in(TwinConfig)
SEEDS = ("init_seed", "shuffle_seed")
FORKABLE = sorted(setting(Sets.EACH_STEP), key=lambda name: name not in SEEDS)  # in the order of a fork's name
# A fork that keeps all of these is one more draw of what its parent might have become.
FORK_CONDITIONS = (*(name for name in FORKABLE if name not in SEEDS), "teach", "taught_share")
BEYOND_THE_PAPER = [name for name, each in FACTORS.items() if not each.in_paper_grid]  # its recipe has their defaults
_OF_THE_NETWORK = setting(Sets.NETWORK)
_network = lru_cache(maxsize=4096)(TwinConfig)  # a sweep asks for those of up to 100,000 twins, several times

_NAME = re.compile(
    _pattern(FACTORS, required=("n_layers", "weight_decay", *SEEDS))
    + f"(?:-from(?P<start>[0-9a-f]{{{START_DIGITS}}}))?"
)
_LESSONS = [word for task in tasks.values() for word in task.parts.lessons.values()]
_FORK = re.compile(
    rf"(?P<at>\d+){_pattern(FORKABLE)}"
    rf"(?:-(?P<lesson>{'|'.join(_LESSONS)}|teach\dx)(?P<taught_share>{NUMBER})|(?P<untaught>-untaught))?"
    r"(?:-nudge(?P<nudge>\d+))?(?:-skip(?P<skip>\d+))?"
)


def _values_in(match: re.Match[str]) -> dict[str, Any]:
    words = {name: word for name, word in match.groupdict().items() if word and name in FACTORS}
    return {name: FACTORS[name].from_name(word) for name, word in words.items()}


def task_in(name: str, given: Task | None = None) -> Task:
    """The task that a twin's name begins with: the given one, or else a shipped one."""
    slug = match[1] if (match := re.match(r"([a-z0-9-]+)_(lstm-)?L\d", name)) else ""
    for task in (given, *tasks.values()):
        if task is not None and task.slug == slug:
            return task
    raise BadValue(
        f"{name} is a twin of the task {slug!r}, which does not ship, so its name is not enough. "
        "Give the path of its file, or in a sweep the task."
    )


def changes_in(ending: str, task: Task | None = None) -> dict[str, Any] | None:
    """The arguments of `fork` that the part of a name after `_at` spells, or None. With no task, `teach` is a word."""
    if (match := _FORK.fullmatch(ending)) is None:
        return None
    changes = {"at": int(match["at"])} | _values_in(match)
    if match["lesson"]:
        rules_by_word = {word: rule for rule, word in task.lessons.items()} if task else {}
        changes["teach"] = rules_by_word.get(match["lesson"], match["lesson"])
        changes["taught_share"] = float(match["taught_share"])
    if match["untaught"]:
        changes["taught_share"] = 0
    return changes | {name: int(match[name]) for name in ONE_OFF if match[name]}


def _clean(each: Factor, value: Any, arch: str) -> Any:
    if each.applies_to(arch):
        return each.clean(each.default if value is None and each.only_for else value)
    left_as_it_was = each.elsewhere is None and value == each.default  # as by `dataclasses.replace(..., arch="lstm")`
    if value not in (None, each.elsewhere) and not left_as_it_was:
        kind = "an LSTM" if arch == "lstm" else "a transformer"
        raise BadValue(f"{kind} cannot have {each.name}={value!r}, which is for arch={each.only_for!r}.")
    return each.elsewhere


def _check_heads(heads: int, width: int, positions: str) -> None:
    if width % heads:
        valid = checks.listing((n for n in range(1, width + 1) if width % n == 0), 12)
        raise BadValue(f"{heads} heads do not divide the width {width}. Valid head counts: {valid}.")
    if positions == "rotary" and width // heads % 2:
        raise BadValue(
            f"rotary positions turn pairs of coordinates, and {heads} heads of a width of {width} have an odd size. "
            "Choose another width or head count."
        )


def canonical(name: str) -> str:
    """The one spelling of a twin's name (`wd0e0` becomes `wd0`). Other text is returned as it is."""
    try:
        return TwinConfig.from_name(name).name
    except ValueError:
        return name


def whole_batches(examples: Any, batch_size: int) -> int:
    """A point in training, which must lie at the end of a step."""
    at = checks.whole("at", examples, 0, 10**12)
    if left_over := at % batch_size:
        raise BadValue(
            f"at must be a whole number of batches of {batch_size}, and {at:,} examples are not. "
            f"The nearest are {at - left_over} and {at - left_over + batch_size}."
        )
    return at

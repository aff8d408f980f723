"""Gathers the sections of a report, and puts first the one that answers the run's own question."""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import pandas as pd
import plotly.graph_objects as go

from dyckinterp.population.population import Population
from dyckinterp.report.blocks import Figure, Section, Sketches
from dyckinterp.report.profiles import Profile, profiles
from dyckinterp.report.run import Run
from dyckinterp.report.sections import (
    about,
    circuits,
    exactness,
    factors,
    flips,
    forks,
    formation,
    heads,
    interchange,
    kinds,
    programs,
    replication,
    rules,
    seeds,
    settings,
    task,
    training,
    twins,
)


class Finding(NamedTuple):
    sentence: str
    section: str  # the id of the section that has its figures


@dataclass(frozen=True)
class Content:
    run: Run
    task: Section
    lead: Figure | Sketches | None  # it stands above the findings, and no longer in its section
    findings: list[Finding]
    sections: list[Section]
    profiles: dict[str, Profile]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: table for section in self.sections for name, table in section.tables.items()}

    @property
    def figures(self) -> dict[str, go.Figure]:
        blocks = [self.lead, *(block for section in self.sections for block in section.blocks)]
        return {block.name: block.figure for block in blocks if isinstance(block, Figure)}


def build(population: Population) -> Content:
    run = Run(population)
    analyses = _sections(run, formation, forks, flips, circuits, exactness, interchange, programs)
    if run.unusual:  # such as the objective or the mix, whose effect on the rule is then the question
        answers = [*_sections(run, rules, settings, factors), *analyses, *_sections(run, seeds)]
    elif run.factors:
        answers = [*analyses, *_sections(run, rules, factors, seeds)]
    else:
        answers = [*analyses, *_sections(run, seeds, rules, factors)]
    for section in analyses:
        if section is not answers[0] and section.id != "forks":  # it is a side question, so one finding is enough
            section.findings = section.findings[:1]
    sections = [*_sections(run, kinds), *answers, *_sections(run, training, twins, heads, replication, about)]
    findings = [Finding(sentence, section.id) for section in sections for sentence in section.findings]
    return Content(run, task.section(run), _take_first_picture(sections), findings, sections, profiles(run))


def _sections(run: Run, *modules: ModuleType) -> list[Section]:
    return [section for module in modules if (section := module.section(run)) is not None]


def _take_first_picture(sections: list[Section]) -> Figure | Sketches | None:
    for section in sections:
        for place, block in enumerate(section.blocks):
            if isinstance(block, Figure | Sketches):
                del section.blocks[place]
                return block
    return None

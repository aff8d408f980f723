"""Turns a report's content into HTML. Jinja escapes every value, so users' text stays text."""

import base64
import json
from dataclasses import asdict
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from dyckinterp.files import as_csv
from dyckinterp.plot.layout import lay_out
from dyckinterp.plot.style import rule_colours
from dyckinterp.report.content import Content
from dyckinterp.report.wording import with_code

MOST_DOWNLOAD_ROWS = 5_000
FIGURE_WIDTH = 1_100  # pixels. A figure grows with the page, and in a narrower window it scrolls sideways
LONGEST_UNBROKEN = 26  # characters of a cell that stays on one line


def render(content: Content) -> str:
    for figure in content.figures.values():
        lay_out(figure, FIGURE_WIDTH)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["kind"] = lambda block: "text" if isinstance(block, str) else type(block).__name__
    environment.filters["with_code"] = with_code
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False, "separators": (",", ":")}
    return environment.get_template("page.html").render(
        content=content,
        title=content.run.population.title,
        sections=[section for section in content.sections if section.blocks],
        longest_unbroken=LONGEST_UNBROKEN,
        figure_width=FIGURE_WIDTH,
        downloads={
            name: base64.b64encode(as_csv(table)).decode()
            for name, table in content.tables.items()
            if 0 < len(table) <= MOST_DOWNLOAD_ROWS
        },
        figures={name: json.loads(figure.to_json()) for name, figure in content.figures.items()},
        profiles={name: asdict(profile) for name, profile in content.profiles.items()},
        colours=rule_colours(content.run.everyone),
        plotly=get_plotlyjs(),
    )

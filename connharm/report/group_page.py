"""The report of a group run, made from its record and its tables alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from connharm.report.methods_text import MethodsText, write_methods
from connharm.report.pages import render
from connharm.report.plots.canvas import CELLS_ACROSS, Drawing, Picture, export
from connharm.report.sections.analyses import ASSOCIATIONS_SECTION, BRAIN_AGE_SECTION
from connharm.report.sections.biology import BIOLOGY_SECTION
from connharm.report.sections.cohort_and_scans import (
    COHORT_SECTION,
    COVERAGE_SECTION,
    SCANS_SECTION,
)
from connharm.report.sections.deviations import DEVIATIONS_SECTION
from connharm.report.sections.edgewise import DISTRIBUTIONS_SECTION, EDGES_SECTION
from connharm.report.sections.graph_measures import GRAPH_SECTION, VAE_SECTION
from connharm.report.sections.items import Attachment, Chart, ScanMatrices, region_names
from connharm.report.sections.motion import MOTION_SECTION
from connharm.report.sections.scorecard import HELD_OUT_SECTION, scorecard_chart
from connharm.report.sections.sweep import SWEEP_SECTION
from connharm.report.sections.trajectories import TRAJECTORIES_SECTION
from connharm.report.sections.where import GROUPS_SECTION, SCORES_SECTION
from connharm.results.finished_run import Results, with_relative_names
from connharm.results.table import HELD_OUT, IN_FIT, SAVED_MODEL
from connharm.results.verdict import judge
from connharm.runtime.parallel import map_tasks

SECTIONS = (
    HELD_OUT_SECTION,
    GROUPS_SECTION,
    SCORES_SECTION,
    ASSOCIATIONS_SECTION,
    SWEEP_SECTION,
    COHORT_SECTION,
    MOTION_SECTION,
    SCANS_SECTION,
    EDGES_SECTION,
    GRAPH_SECTION,
    BIOLOGY_SECTION,
    TRAJECTORIES_SECTION,
    DISTRIBUTIONS_SECTION,
    VAE_SECTION,
    BRAIN_AGE_SECTION,
    DEVIATIONS_SECTION,
    COVERAGE_SECTION,
)
_SAMPLES = {
    HELD_OUT: "Held out: people that the model was not fitted on",
    IN_FIT: "In-sample: the scans that the model was fitted on",
    SAVED_MODEL: "Saved model: it may have been fitted on these scans",
}


@dataclass(frozen=True)
class GroupReport:
    """The page, its figures and attachments by file name, and its methods text."""

    html: str
    figures: dict[str, bytes]
    methods: MethodsText


def render_group(
    run: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
    dictionaries: Mapping[str, Mapping[str, str]],
    reword: Callable[[str], str] = str,
) -> GroupReport:
    """Make one offline HTML page, which leads with what held-out people show.

    Parameters
    ----------
    run
        The record of the run: its cohort's size, its settings and its software.
    tables
        The result tables by name. Whatever needs an absent one is left out.
    dictionaries
        For each table, the description of each column.
    reword
        Puts the verdict's sentences, which name Python's parameters, in the reader's terms.
    """
    results = Results(run, with_relative_names(tables), dictionaries)
    summary = scorecard_chart(results)
    sections = [(section, items) for section in SECTIONS if (items := section.fill(results))]
    charts = [summary] if summary else []
    charts += [item for _, items in sections for item in items if isinstance(item, Chart)]
    title = f"{results.words.connectomes.capitalize()}: {run['atlas']}, {run['measure']}"
    tasks = [
        Drawing(chart.draw, chart.title * chart.needs_title, title, chart.sample, results.sites)
        for chart in charts
    ]
    drawn = list(map_tasks(export, tasks, python_bound=True, label="Drawing figures"))
    pictures = {chart.name: picture for chart, picture in zip(charts, drawn, strict=True)}
    methods = write_methods(results)
    html = render(
        "group.html",
        title=title,
        run=run,
        results=results,
        sites=results.sites,
        verdict=judge(results),
        reword=reword,
        summary=summary,
        sections=sections,
        anchors=[section.anchor for section, _ in sections],
        topics={topic: section.anchor for section, _ in sections for topic in section.topics},
        pictures=pictures,
        regions=region_names(results) if results.has("nodes") else [],
        tiles=[item for _, items in sections for item in items if isinstance(item, ScanMatrices)],
        points=_points(pictures),
        samples=_SAMPLES,
        methods=methods,
    )
    figures = {f"{name}.svg": picture.svg for name, picture in pictures.items()}
    for _, items in sections:
        for item in items:
            figures |= item.files if isinstance(item, Attachment) else {}
    return GroupReport(html, figures, methods)


def methods_of(
    run: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
    dictionaries: Mapping[str, Mapping[str, str]],
) -> MethodsText:
    """The page's methods text alone."""
    return write_methods(Results(run, with_relative_names(tables), dictionaries))


def _points(pictures: Mapping[str, Picture]) -> dict[str, Any]:
    """What the page's script needs to name a point: each name once, and pairs of numbers.

    The first counts the cells from the point before, row by row, and the second is the name's.
    """
    places: dict[str, int] = {}
    figures = {}
    for figure, picture in pictures.items():
        if len(picture.names):
            cells = picture.cells @ (1, CELLS_ACROSS)
            order = np.argsort(cells)
            names = [places.setdefault(name, len(places)) for name in picture.names[order]]
            steps = np.diff(cells[order], prepend=0)
            figures[figure] = np.column_stack([steps, names]).ravel().tolist()
    return {"across": CELLS_ACROSS, "names": list(places), "figures": figures}

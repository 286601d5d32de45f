"""The tables on where a contrast or a score has its effect, before and after each method."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd

from connharm.analyses.edges.comparison import EdgeComparison, compare, measure_regions
from connharm.analyses.edges.question import Question, Term, blinded
from connharm.analyses.inference import as_cell, preserved_columns
from connharm.cohort import Cohort
from connharm.evaluation.study import Harmonized
from connharm.methods import Harmonizer
from connharm.results.schema import described
from connharm.results.table import UNHARMONIZED, Table
from connharm.runtime.blocks import stacked
from connharm.stats import SIGNIFICANCE

logger = logging.getLogger(__name__)


def questions_of(
    scans: pd.DataFrame,
    estimator: Harmonizer,
    *,
    contrast: tuple[str, str, str] | None = None,
    clinical: Sequence[str] = (),
    subset: str | None = None,
    family_column: str | None = None,
) -> list[Question]:
    """One for the contrast and one for each score. The estimator need not be fitted."""
    terms = [*([Term(*contrast)] if contrast else []), *map(Term, dict.fromkeys(clinical))]
    site, preserved = estimator.site_column, preserved_columns(estimator)
    return [Question.of(term, scans, site, preserved, subset, family_column) for term in terms]


def where(
    cohort: Cohort,
    models: Mapping[str, Harmonizer],
    questions: Sequence[Question],
    *,
    permutations: int,
    seed: int,
) -> dict[str, Table]:
    """Run `compare_edges` for each question, inside the mask that the fitted models share.

    The cohort is thresholded, but not masked. Its arrays may be on disk.

    Returns
    -------
    dict
        The tables ``where``, ``whereedges``, ``wherenodes`` and ``wherenetworks``.
    """
    first, kind = next(iter(models.values())), cohort.weight_kind
    labels, everyone = cohort.nodes["label"].to_numpy(object), np.arange(len(cohort.scans))
    results = []
    for method in (UNHARMONIZED, *models):
        logger.info("Testing connections and regions (%s)", method)
        model = models.get(method)
        for hidden, some in groupby(questions, partial(Question.hidden_from, model=model)):
            blind = Harmonized(
                replace(cohort, scans=blinded(cohort.scans, hidden)), first.mask_, model
            )
            edges = stacked(blind.blocks(_harmonized, everyone), like=cohort.edges)
            regions = measure_regions(edges, kind, seed)
            for question in some:
                found = compare(question, edges, regions, kind, labels, permutations, seed)
                frames = _frames(question, found, permutations)
                key = {"method": method, "term": str(question.term)}
                results.append({name: rows.assign(**key) for name, rows in frames.items()})
    return described({name: pd.concat([part[name] for part in results]) for name in results[0]})


def _harmonized(raw: np.ndarray, harmonized: np.ndarray) -> np.ndarray:
    return harmonized


def _frames(
    question: Question, found: EdgeComparison, permutations: int
) -> dict[str, pd.DataFrame]:
    edges, nodes = (rows.dropna(subset="p") for rows in (found.edges, found.nodes))
    term, sizes = question.term, {"cases": None, "controls": None} | question.sizes()
    overview = {
        "column": term.column,
        "case": term.case,
        "control": term.control,
        "subset": question.subset or "all",
        "covariates": as_cell(question.adjusted_for),
        **sizes,
        "permutations": permutations,
        "edges": len(edges),
        "edges_fdr": (edges["q"] < SIGNIFICANCE).sum(),
        "edges_fwe": (edges["p_fwe"] < SIGNIFICANCE).sum(),
        "edges_network": edges["network"].count(),
        "networks": len(found.networks),
        "nodes": nodes["node"].nunique(),
        "nodes_fwe": nodes["node"][nodes["p_fwe"] < SIGNIFICANCE].nunique(),
    }
    types = {"case": "str", "control": "str", "cases": "Int64", "controls": "Int64"}
    return {
        "where": pd.DataFrame([overview]).astype(types),
        "whereedges": edges,
        "wherenodes": nodes,
        "wherenetworks": found.networks,
    }

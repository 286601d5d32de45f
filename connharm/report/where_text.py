"""The methods text's paragraph on the tests of connections, regions and subnetworks."""

from collections.abc import Iterator

from connharm.report import references as refs
from connharm.report.references import Bibliography
from connharm.report.sections.items import measure_title
from connharm.results.finished_run import Results
from connharm.results.where import CENTRAL_RATIO, Answer
from connharm.wording import condition_in_words, covariates_in_words, listed


def where_text(results: Results, book: Bibliography) -> Iterator[str]:
    answers = [a for a in Answer.each(results) if a.asked["edges"] or a.asked["nodes"]]
    if answers:
        yield from _tests(results, answers, book)
    if results.has("sweep"):
        steps = listed(map("{:g}".format, results.tables["sweep"]["consistency"].unique()), 99)
        yield (
            f"The analyses were run with the edge mask keeping shares of {steps} of the possible "
            "edges, and the harmonization was fitted anew for each. No correction was made for "
            "the number of shares."
        )


def _tests(results: Results, answers: list[Answer], book: Bibliography) -> Iterator[str]:
    # Imported late, since a run without these tests has no use for their compiled code.
    from connharm.analyses.edges.regression import FAMILIES_PER_SLOPE
    from connharm.analyses.edges.subnetworks import EXTENT, HEIGHT, LOWEST_THRESHOLD

    first = answers[0].asked
    measures = [
        measure_title(name).lower() for name in results.tables["wherenodes"]["measure"].unique()
    ]
    terms = [
        "a difference between {} and {}".format(*answer.groups)
        if answer.has_groups
        else f"an association with {answer.asked['column']}"
        for answer in answers
    ]
    regions = f", and each region’s {listed(measures, 99)}, were" if measures else " was"
    among = "" if first["subset"] == "all" else f" in {condition_in_words(first['subset'])}"
    yield f"Each edge{regions} tested for {listed(terms, 99)}{among}."
    if results.has("trajectories") and any(answer.has_groups for answer in answers):
        yield "The groups were compared in each person’s first scan."
    yield (
        "For these tests, the fitted harmonization was applied with any preserved variable that "
        "they do not adjust for, such as the group, set to one value for all scans."
    )
    covariates = {covariates_in_words(answer.asked["covariates"]) for answer in answers}
    adjusted = (
        next(iter(covariates))
        if len(covariates) == 1
        else "; ".join(
            f"{covariates_in_words(a.asked['covariates'])} (for {a.asked['column']})"
            for a in answers
        )
    )
    yield (
        "Values were ranked within each site, turned into normal scores, averaged over each "
        f"person’s scans there, and regressed on the tested variable, adjusting for {adjusted}."
    )
    unit = "families" if results.has("families") else "people"
    yield f"Sites with {FAMILIES_PER_SLOPE} or more {unit} per covariate had their own slopes."
    if not all(answer.has_groups for answer in answers):
        yield "Scores were ranked too."
    units = "each person’s scans" + " and each family" * results.has("families")
    yield (
        f"Two-sided p-values came from {first['permutations']:,} permutations of the residuals "
        f"{book.cite(refs.FREEDMAN)} within sites, which kept {units} together "
        f"{book.cite(refs.WINKLER)} (seed {results.settings['seed']})."
    )
    if results.run["scans"] > results.run["people"] or results.has("families"):
        yield "What no such permutation could move had its sign flipped at random."
    yield (
        "Subnetworks were tested by threshold-free network-based statistics "
        f"{book.cite(refs.BAGGIO)}, with exponents of {EXTENT:g} for extent and {HEIGHT:g} for "
        f"height, over z from {LOWEST_THRESHOLD:g} upwards."
    )
    yield (
        "The family-wise error rate was held at 0.05 by the largest statistic of each permutation, "
        "separately for edges, regions and subnetworks and for each tested variable. False "
        "discovery rates are those of Benjamini and Hochberg."
    )
    if any(answer.has_motion for answer in answers):
        yield "The groups were compared again with head motion as a further covariate."
    yield f"Cohen’s d of an edge was taken from a linear model of the {results.words.evened}."
    if any(answer.regions["central"].any() for answer in answers):
        yield (
            "To describe the pattern, each edge’s z was fitted by least squares as the sum of a "
            "part from each of its two regions. A significant region was called central if its "
            f"part was over {CENTRAL_RATIO} times the mean part of its neighbours in size."
        )

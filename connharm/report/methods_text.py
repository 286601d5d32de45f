"""A methods section for a paper, written from what ran."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from connharm.catalogue import CHECKS
from connharm.cohort import PERSON
from connharm.design.visits import TIME
from connharm.report import references as refs
from connharm.report.graph_text import graph_text
from connharm.report.references import Bibliography, Reference
from connharm.report.where_text import where_text
from connharm.results.finished_run import Results
from connharm.results.table import (
    HELD_OUT,
    MASK_STEP,
    METHOD_STEP,
    MISSING_DATA,
    QUALITY,
    THRESHOLD_STEP,
)
from connharm.results.where import group_name
from connharm.wording import (
    condition_in_words,
    counted,
    covariates_in_words,
    in_full,
    listed,
    percent,
    term_in_words,
)

_NORMALIZATIONS = {
    "total": "divided by the scan’s total weight",
    "gmwmi": "divided by the volume of the grey–white matter interface",
    "mu": "multiplied by SIFT2’s proportionality coefficient",
}

# How a paper names the methods.
_NAMES = {
    "hurdle": "the hurdle method",
    "gamma-glm": "gamma-GLM",
    "combat": "ComBat",
    "covbat": "CovBat",
    "log-combat": "log-ComBat",
    "log-covbat": "log-CovBat",
    "vae": "a variational autoencoder",
}
_LIMITED = ("gamma-glm", "log-combat", "log-covbat")


@dataclass(frozen=True)
class MethodsText:
    """``headings`` stand before the paragraphs with these positions."""

    paragraphs: list[str]
    advice: str
    works: list[Reference]
    headings: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def joined(cls, texts: Mapping[str, MethodsText]) -> MethodsText:
        """Several texts under their headings, with one list of works."""
        paragraphs: list[str] = []
        headings = {}
        for heading, text in texts.items():
            headings[len(paragraphs)] = heading
            paragraphs += text.paragraphs
        advice = " ".join(dict.fromkeys(text.advice for text in texts.values()))
        works = sorted({w for text in texts.values() for w in text.works}, key=lambda w: w.key)
        return cls(paragraphs, advice, works, headings if len(texts) > 1 else {})

    @property
    def markdown(self) -> str:
        headings = {at: f"## {_plain(text)}\n\n" for at, text in self.headings.items()}
        paragraphs = [headings.get(at, "") + _plain(p) for at, p in enumerate(self.paragraphs)]
        entries = "\n".join(f"- {work.entry}" for work in self.works)
        parts = ["# Methods", *paragraphs, "## Advice", self.advice, "## References", entries]
        return "\n\n".join(parts) + "\n"

    @property
    def bibtex(self) -> str:
        return "\n".join(work.bibtex for work in self.works)


def _plain(text: str) -> str:
    """Keep users' names from being read as Markdown."""
    return re.sub(r"([\\`*_<>\[\]$^~&])", r"\\\1", " ".join(text.split()))


def write_methods(results: Results) -> MethodsText:
    book = Bibliography()
    steps = (_preparation, _harmonization, _evaluation, graph_text, _analyses, where_text)
    paragraphs = [text for step in steps if (text := " ".join(step(results, book)))]
    advice = (
        "Keep site as a covariate in every later model. Harmonized scans share the errors of their "
        "site’s estimate, so a group that is unevenly spread over sites gives too many false "
        f"positives without it {book.cite(refs.NYGAARD)}. For prediction, fit the harmonizer "
        "inside each training fold, and do not preserve what you predict."
    )
    return MethodsText(paragraphs, advice, book.works)


def _preparation(results: Results, book: Bibliography) -> Iterator[str]:
    run = results.run
    yield (
        f"{results.words.connectomes.capitalize()} ({run['atlas']} atlas, {run['nodes']} nodes, "
        f"measure “{run['measure']}”) of {counted(run['scans'], 'scan')} of "
        f"{counted(run['people'], 'person', 'people')} at {counted(len(results.sites), 'site')} "
        f"were processed with connharm {run['version']}."
    )
    yield from _exclusions(results)
    amount = (
        "streamline count"
        if results.has_counts
        else "absolute " * results.kind.is_signed + "weight"
    )
    yield (
        "Each matrix was made symmetric, by averaging its two triangles or mirroring a single one, "
        "and its diagonal was discarded."
    )
    if results.has_thresholds:
        yield from _thresholds(run["participant"], amount)
    if results.settings["consistency"] < 1:
        yield _mask(results, amount, book)
    for step, name in ((THRESHOLD_STEP, "thresholds"), (MASK_STEP, "edge mask")):
        yield from _taken(results, results.methods[0], step, f"The {name}")


def _taken(results: Results, method: str, step: str, subject: str) -> Iterator[str]:
    for row in results.records("steps", method=method, step=step):
        if share := row["connections_share"]:
            weight = f" and {percent(row['weight_share'])} of its weight" * results.kind.is_amount
            yield f"{subject} removed {percent(share)} of the input’s connections{weight}."


def _thresholds(steps: Mapping[str, Any], amount: str) -> Iterator[str]:
    limits = {
        "min_weight": lambda value: f"below {in_full(value)}",
        "min_fraction": lambda value: f"below {in_full(value)} of the scan’s total",
        "density": lambda value: f"outside the strongest {100 * value:g}% of possible edges",
    }
    if dropped := [phrase(steps[name]) for name, phrase in limits.items() if steps[name]]:
        yield f"An edge was removed from a scan if its {amount} was {' or '.join(dropped)}."
    if (by := steps["normalize"]) not in (None, "none"):
        yield f"Weights were then {_NORMALIZATIONS.get(by, f'divided by the scan’s “{by}”')}."


def _exclusions(results: Results) -> Iterator[str]:
    if by_quality := results.excluded(QUALITY):
        reasons = Counter(row["reason"] for row in by_quality if pd.notna(row["reason"]))
        why = listed(f"{reason.removesuffix('.')}: {n:,}" for reason, n in reasons.most_common())
        scans = counted(len(by_quality), "further scan")
        yield f"Quality control excluded {scans}{f' ({why})' * bool(why)}."
    if count := len(results.excluded(MISSING_DATA)):
        yield f"Missing data excluded {counted(count, 'further scan')}."
    if count := len(results.records("unscanned")):
        yield f"There was no connectome for {counted(count, 'further person', 'further people')}."
    if failed := results.failed_scans:
        fit = "" if results.settings["model"] else "the edge mask, the fit and "
        use = f" left out of {fit}any test of groups, scores or brain age, but"
        yield (
            f"Scans far from the rest of their site in weight, connections or pattern "
            f"({len(failed):,}) were taken for failures. They were{use} harmonized like the others."
        )
    if accepted := dict.fromkeys(CHECKS[row["check"]] for row in results.accepted):
        yield f"All scans were used although automatic checks found that {listed(accepted, 99)}."


def _mask(results: Results, amount: str, book: Bibliography) -> str:
    settings, edges = results.settings, results.run["edges"]
    kept = (
        f"Of {edges['possible']:,} possible edges, the {edges['kept']:,} "
        f"({percent(edges['kept'] / edges['possible'])})"
    )
    if "mask_rule" not in settings:
        # Records that name no rule come from runs that had only this one.
        rule, scans = "weights", "the fitted scans"
    else:
        rule, chosen = settings["mask_rule"], settings["mask_on"]
        scans = condition_in_words(chosen) if chosen else "all scans"
        scans += " in the saved model’s cohort" * bool(settings["model"])
    if rule is None:
        return f"{kept} in the saved model’s mask were kept."
    lowest = f"had the lowest coefficient of variation over {scans} were kept as the edge mask"
    if rule == "weights":
        return f"{kept} whose {amount} {lowest} {book.cite(refs.ROBERTS)}."
    return (
        f"{kept} whose share of the scan’s total {amount} {lowest}, which adapts the rule of "
        f"{book.name(refs.ROBERTS)}."
    )


def _terms(terms: list[str]) -> str:
    return listed(map(term_in_words, terms), most=99)


def _pairing(settings: Mapping[str, Any], book: Bibliography) -> Iterator[str]:
    terms = settings["preserve"]
    if PERSON in terms:
        yield "Site effects were learnt from differences within people, as their own controls."
    elif settings.get("paired"):
        yield f"Each person was a random effect, as in longitudinal ComBat {book.cite(refs.BEER)}."
    if TIME in terms:
        square = " and its square" * (f"{TIME}^2" in terms)
        groups = [term.removesuffix(f":{TIME}") for term in terms if term.endswith(f":{TIME}")]
        products = f", and for the product of that time with {_terms(groups)}" if groups else ""
        yield f"The fit allowed for the time since each person’s first scan{square}{products}."
    elif settings.get("paired"):
        yield "Brains were taken not to have changed between a person’s scans."


def _harmonization(results: Results, book: Bibliography) -> Iterator[str]:
    settings, methods = results.settings, results.methods
    names, apart = [_NAMES.get(m, m) for m in methods], ", separately," * (len(methods) > 1)
    yield f"The connectomes were harmonized across sites{apart} with {listed(names)}."
    yield from _weights(results)
    yield from (_method(results, method, book) for method in methods)
    terms = [term for term in settings["preserve"] if term != PERSON and TIME not in term]
    yield (
        f"The effects of {_terms(terms)} were preserved."
        if terms
        else "No covariate was preserved."
    )
    yield from _pairing(settings, book)
    if settings["model"]:
        yield f"The model and its edge mask were fitted earlier ({settings['model']})."
    if added := settings["added_sites"]:
        yield f"It was extended to {listed(added)} without changing the other sites’ parameters."
    if settings["fit_on"]:
        yield f"Site effects were learnt only from {condition_in_words(settings['fit_on'])}."
    if settings["reference_site"] is not None:
        yield f"Site {settings['reference_site']} was the reference, and kept its weights."
    else:
        yield "The target was the average of the fitted sites, weighted by their sizes."
    if settings["offset"] is not None:
        yield f"The constant added to the weights before fitting was {in_full(settings['offset'])}."
    elif _has_ranges(results) and (limited := [_NAMES[m] for m in methods if m in _LIMITED]):
        yield (
            f"With {listed(limited)}, no weight was raised beyond two to four times the largest "
            "that its edge had in the fit."
        )
    if _has_ranges(results) and settings["preserve"]:
        yield "Beyond the range of the fitted scans, a covariate’s effect was held constant."
    if constant := results.run["edges"]["constant"]:
        edges = "Kept edges" if results.has_mask else "Edges"
        yield f"{edges} that were constant in the fit ({constant:,}) were left unchanged."
    if results.fitted_kind.is_amount:
        yield "An edge that was absent from a scan stayed absent."
        if {"combat", "covbat"} & set(methods):
            yield "Negative weights were set to zero."
    for method, name in zip(methods, names, strict=True):
        yield from _taken(results, method, METHOD_STEP, f"Harmonizing with {name}")


def _weights(results: Results) -> Iterator[str]:
    """What the methods made of other weights than amounts."""
    kind = results.fitted_kind
    if kind.is_correlation:
        yield "Correlations were harmonized as Fisher’s z, and transformed back."
    if kind.is_signed:
        yield (
            "Only present values were fitted and changed: a missing one, as in a region without "
            "signal, stayed missing."
        )
    elif not kind.is_amount:
        yield (
            "An edge that was absent from a scan was a missing value, and stayed absent: only "
            "present values were fitted and changed, and none was removed. Results were kept above "
            "0, and at most 1 if all fitted values were."
        )


def _has_ranges(results: Results) -> bool:
    """Whether the models know their ranges. Those of format 1 have no scale and no limit either."""
    return results.run.get("has_ranges", False)


def _method(results: Results, method: str, book: Bibliography) -> str:
    match method:
        case "hurdle" if not results.fitted_kind.is_amount:
            relative = ", relative to the scan’s own mean" * results.fitted_kind.is_correlation
            return (
                "The hurdle method models, per site and edge, the distribution of the present "
                f"values{relative}. It maps each value from its site’s distribution to the "
                "target’s, and shrinks each estimate by its noise. It is new in connharm, and has "
                "not been peer reviewed."
            )
        case "hurdle":
            relative = ", relative to the scan’s overall scale," * _has_ranges(results)
            return (
                "The hurdle method models, per site and edge, the chance that the edge is present "
                f"and the distribution of its weight{relative} when it is. It maps each weight "
                "from its site’s distribution to the target’s, drops a site’s weakest detections "
                "where it finds an edge more often than the others, and shrinks each estimate by "
                "its noise. It is new in connharm, and has not been peer reviewed."
            )
        case "gamma-glm":
            return (
                "Gamma-GLM, published as MATCH, fits each edge with a log-linked gamma model and "
                f"divides it by its site’s factor {book.cite(refs.SHEN)}."
            )
        case "combat":
            return (
                "ComBat matches each edge’s mean and variance across sites, with empirical Bayes "
                f"shrinkage {book.cite(refs.JOHNSON, refs.FORTIN)}."
            )
        case "covbat":
            return (
                f"CovBat follows ComBat {book.cite(refs.JOHNSON)} by matching the leading "
                f"principal components of the residuals {book.cite(refs.CHEN)}."
            )
        case "log-combat" | "log-covbat":
            name, work = (
                ("ComBat", refs.JOHNSON) if method == "log-combat" else ("CovBat", refs.CHEN)
            )
            text = f"Log-{name} applies {name} {book.cite(work)} to the logarithm of the weights"
            if results.settings["offset"] is not None or not _has_ranges(results):
                return f"{text} plus a constant {book.cite(refs.SHEN)}."
            return f"{text} {book.cite(refs.SHEN)}, here with absent edges as missing values."
        case "vae":
            options = results.run["method_settings"][method]
            return (
                f"A site-conditional variational autoencoder after {book.name(refs.NEWLIN)}, with "
                f"the {options['preset']} preset and {options['learning']} learning, decodes each "
                "scan at the target site. Unlike the published model, it first drops a site’s "
                "weakest detections of the edges that it finds more often than the others, removes "
                "the site’s mean log weights directly, and carries the scan’s own residual over. "
                "These changes have not been peer reviewed."
            )
    return f"The {method} method was applied."


def _evaluation(results: Results, book: Bibliography) -> Iterator[str]:
    if results.has("heldout"):
        folds = counted(results.tables["heldout"]["folds"].max(), "fold")
        refitted = "the mask and the model were" if results.has_mask else "the model was"
        fitted = (
            "the saved model was applied unchanged, and one half was scored"
            if results.settings["model"]
            else f"{refitted} refitted on one half, and the other was scored"
        )
        yield (
            f"To evaluate harmonization, people were halved within each site; {fitted} ({folds}, "
            f"seed {results.settings['seed']}). Remaining site effects were measured by the area "
            "under the curve (AUC) of a random forest that named the site, by the share of each "
            "edge’s rank variance that site explained, and by Cohen’s f on global graph measures."
        )
        yield (
            "The AUC was compared with the chance level of 0.5, and the other two with their "
            "values after site labels were shuffled among people."
        )
        if not results.settings["model"]:
            yield (
                "Each method was also refitted on the shuffled labels, to see what differences it "
                "creates itself."
            )
        if not results.kind.is_amount:
            yield "For the tests of edges, a missing value was taken from a random other scan."
    if results.has("planted"):
        yield (
            "To test whether biology was kept, weak effects of the covariates were added to the "
            "data, each method was fitted again, and the share that came back was measured."
        )
    if results.has("edgetests"):
        scans = "the harmonized scans" if results.settings["model"] else "the fitted scans"
        yield f"Edges were also tested for site in {scans}, following {book.name(refs.SHEN)}."
    if results.has("trajectories"):
        yield "Tests of site allowed for the time since each person’s first scan."
    if results.has("changes"):
        yield (
            "Change in whole-brain measures was compared between people who changed site and "
            "people who did not, given the time between their scans."
        )
    if results.has("matchedeffects"):
        yield (
            "Graph measures were compared between people matched on age and sex, following "
            f"{book.name(refs.NEWLIN)}."
        )
    for row in results.records("vaematched", sample=HELD_OUT)[:1]:
        yield (
            f"The autoencoder was also tested on {counted(row['pairs'], 'matched pair')} that "
            f"training never saw, over {counted(row['bootstraps'], 'run')} on 80% of the others."
        )
    if results.records("notes", kind="sampled"):
        yield "To save time, some of these checks used a random sample of the scans or the edges."
    if results.has("motion"):
        edges = ", and related to the weights by partial Spearman correlations"
        yield (
            f"Head motion ({results.tables['motion']['column'].iloc[0]}) was compared between "
            f"sites on ranks{edges * results.has('motionedges')}."
        )


def _analyses(results: Results, book: Bibliography) -> Iterator[str]:
    settings, families = results.settings, results.records("families")
    for row in families:
        yield (
            f"The {row['people']:,} people came from {row['families']:,} families "
            f"({row['column']}). Relatives were kept on one side of every split, tests of site "
            "effects took one scan per family, and standard errors were clustered by family."
        )
    for row in results.records("deviationsites")[:1]:
        given = covariates_in_words(f"site, {row['given']}" if pd.notna(row["given"]) else "site")
        yield (
            "Each scan’s connections and regions were expressed as z scores against the fitted "
            f"controls, from a regression on {given} with skewed, heavy-tailed residuals."
        )
    if results.has("brainage"):
        yield (
            "Age was predicted by principal components and support vector regression, tuned by "
            f"five-fold cross-validation on half of site {settings['brain_age']} and tested on "
            f"its other half and on the other sites {book.cite(refs.SHEN)}."
        )
        if not results.kind.is_amount:
            yield f"It read the {results.words.evened}, a missing one as the training mean."
        if not settings["model"]:
            yield "The harmonizer was fitted without the test people, and not told their ages."
    among = f" in {condition_in_words(settings['subset'])}" if settings["subset"] else ""
    if tests := results.records("contrast", adjustment="site"):
        first = tests[0]
        case, control = (group_name(first["column"], first[who]) for who in ("case", "control"))
        interaction = ", and its interaction with age," * any(
            t["term"] == "group:age" for t in tests
        )
        yield (
            f"The difference between the groups “{case}” and “{control}”{interaction} was tested "
            f"on each graph measure{among} by linear models with "
            f"{covariates_in_words(first['covariates'])} as covariates, "
            f"and standard errors clustered by {'family' if families else 'person'}."
        )
        if results.has("trajectories"):
            yield "That test used each person’s first scan."
        for row in [test for test in tests if test["term"] == "group:time"][:1]:
            yield (
                f"The groups’ difference in change per {row['time_unit']} was tested within "
                f"people, by a model with {covariates_in_words(row['covariates'])} as covariates."
            )
        if "d_motion" in first:
            yield "The difference was tested again with head motion as a further covariate."
    if scores := results.records("clinical", adjustment="site"):
        names = listed(dict.fromkeys(row["column"] for row in scores), most=99)
        yield (
            f"Graph measures were related to {names}{among} by partial Spearman correlations, "
            f"controlling for {covariates_in_words(scores[0]['covariates'])}."
        )
    if tests or scores:
        yield "The false discovery rate was controlled by the Benjamini–Hochberg procedure."

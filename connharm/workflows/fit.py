"""Making the models of a group run: fitted anew, or saved and perhaps extended."""

import logging
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import pandas as pd

from connharm.bids.derivatives import digest
from connharm.catalogue import CHECKS, DEFAULT_METHOD, METHODS
from connharm.checks.sites import require_site_column
from connharm.cohort import PERSON
from connharm.design import rows_where
from connharm.design.demographics import (
    AGE,
    DEMOGRAPHICS,
    TASK,
    column_if_clear,
    default_terms,
    has_several_tasks,
    unit_of,
)
from connharm.design.terms import DEFAULT_TERMS, columns_of, parse_condition
from connharm.design.visits import TIME, follow_up
from connharm.errors import quoted
from connharm.methods import ConsistencyThreshold, Harmonizer, fit_masked, method_class
from connharm.runtime.workspace import Workspace
from connharm.version import __version__
from connharm.wording import listed
from connharm.workflows.load import Loaded, load_study
from connharm.workflows.memory import group_need
from connharm.workflows.options import (
    DEFAULT_CONSISTENCY,
    DEFAULT_MASK_RULE,
    DEFAULT_SITE_COLUMN,
    Options,
)
from connharm.workflows.plan import Plan
from connharm.workflows.saved_model import (
    checked_against,
    columns_to_apply,
    mask_settings,
    provenance,
)

logger = logging.getLogger(__name__)


def method_names(options: Options) -> list[str]:
    """The methods to fit. Stops at once if one was named and cannot run."""
    names = list(dict.fromkeys(options.method or [DEFAULT_METHOD]))
    if "all" in names:
        names = [name for name in METHODS if name in names or _is_installed(name)]
    for name in names:
        _estimator(name, options).require_backend()
    return names


def _methods_for(plan: Plan, names: list[str]) -> list[str]:
    """Those that can serve the weights' kind. One that was asked for by name must."""
    kind, options = plan.selection.kind.name, plan.options
    for name in (name for name in names if name in options.method):
        _estimator(name, options, kind=kind).require_kind()
    if unable := [name for name in names if kind not in METHODS[name].kinds]:
        logger.info("Leaving out %s, which cannot harmonize this kind of weight.", listed(unable))
    return [name for name in names if name not in unable]


def _is_installed(name: str) -> bool:
    missing = [library for library in METHODS[name].libraries if find_spec(library) is None]
    if missing:
        logger.warning(
            "Leaving out %s, which needs %s: pip install '.[%s]'", name, *missing[:1], name
        )
    return not missing


def _estimator(name: str, options: Options, **shared: Any) -> Harmonizer:
    """An unfitted method, with those of the run's settings that it takes."""
    offered = shared | {
        "ignore_columns": list(options.ignore_column),
        # The run checks its cohort once, for all methods.
        "accept": list(CHECKS),
        "offset": options.offset,
        "preset": options.vae_preset,
        "learning": options.vae_learning,
        "epochs": options.vae_epochs,
        "device": options.device,
        "seed": options.seed,
    }
    estimator = method_class(name)()
    return estimator.set_params(
        **{key: offered[key] for key in estimator.get_params() & offered.keys()}
    )


def load_and_fit(
    plan: Plan, names: list[str], saved: Harmonizer | None, workspace: Workspace
) -> tuple[Loaded, dict[str, Harmonizer]]:
    """Read the scans of one atlas, and make its models."""
    options = plan.options
    if saved is None:
        names = _methods_for(plan, names)
    site = saved.site_column if saved is not None else options.site_column or DEFAULT_SITE_COLUMN
    covariates = plan.covariates(columns_named(options, saved), site)
    require_site_column(covariates, site)
    needed = columns_needed(options, saved, covariates)
    has_graphs = options.evaluation != "none" or bool(options.contrast or options.clinical)
    lengths = has_graphs or any(METHODS[name].uses_lengths for name in names)
    models = [_estimator(name, options) for name in names] if saved is None else [saved]
    has_amounts = plan.selection.kind.is_amount or all(scan.counts for scan in plan.scans)
    share = _consistency(options, has_amounts) if saved is None else saved.mask_.mean()
    workspace.expect(partial(group_need, options, models, covariates[site], share))
    loaded = load_study(plan, covariates, needed, workspace, site, lengths)
    if saved is None:
        return fit_models(loaded, names)
    loaded = checked_against(saved, loaded)
    return loaded, {saved.name: prepare_saved(saved, loaded)}


def _consistency(options: Options, has_amounts: bool) -> float:
    # The steadiest FA is the highest, so a mask by the values would drop the affected edges.
    return options.consistency or (DEFAULT_CONSISTENCY if has_amounts else 1.0)


def fit_models(loaded: Loaded, names: list[str]) -> tuple[Loaded, dict[str, Harmonizer]]:
    """Check the cohort, and fit each method on its consistent edges."""
    options, cohort = loaded.plan.options, loaded.cohort
    has_amounts = cohort.weight_kind.is_amount or cohort.counts is not None
    masking = {
        "consistency": _consistency(options, has_amounts),
        "mask_rule": options.mask_rule or DEFAULT_MASK_RULE,
        "mask_on": options.mask_on,
    }
    shared = {
        "site": options.site_column or DEFAULT_SITE_COLUMN,
        "preserve": _preserved_terms(options, cohort.scans),
        "reference_site": options.reference_site,
        "fit_on": options.fit_on,
        "kind": cohort.kind,
    }
    not_found = _announce_demographics(options, cohort.scans)
    loaded = loaded.screened(_estimator(names[0], options, **shared).screening(cohort.scans, "fit"))
    cohort, fit_id = loaded.cohort, _fit_id(loaded, None, shared, masking)
    mask, models = threshold_of(masking).mask_of(cohort), {}
    for name in names:
        logger.info("Fitting %s", name)
        models[name] = model = fit_masked(_estimator(name, options, **shared), cohort, mask)
        model.design_of(cohort.scans)  # Scans outside --fit-on may have a level that it lacks.
        if options.deviations and not model.learns_norms:
            sound = cohort.without_failed()
            model.learn_norms(sound.edges, covariates=sound.scans)
        model.provenance_ = provenance(loaded, masking, dict.fromkeys(model.sites_, fit_id))
        model.provenance_["not_found"] = not_found
    logger.info("Sites: %s. Preserved: %s.", quoted(model.sites_), quoted(model.preserved))
    return loaded, models


def prepare_saved(model: Harmonizer, loaded: Loaded) -> Harmonizer:
    """The saved model, extended if that was asked for, once it is known to cover every scan."""
    options, cohort = loaded.plan.options, loaded.cohort
    if options.add_sites:
        known, sound = model.provenance_["fit_ids"], cohort.without_failed()
        model = model.add_sites(
            sound.edges, covariates=sound.scans, fit_on=options.fit_on, lengths=sound.lengths
        )
        added = [site for site in model.sites_ if site not in known]
        logger.info("Sites added to the model: %s", quoted(added))
        sites, people = cohort.scans[model.site_column], cohort.scans[PERSON]
        are_links = people[sites.isin(known)].isin(people[sites.isin(added)]).any()
        if not are_links and (familiar := sorted(set(sites) & set(known))):
            logger.warning(
                "The model already has %s, so these scans get its stored correction. "
                "If yours is another scanner, give it another name.",
                quoted(familiar),
            )
        fit_id = _fit_id(loaded, model, known, options.fit_on)
        model.provenance_["fit_ids"] = known | dict.fromkeys(added, fit_id)
    model.design_of(cohort.scans)
    protected = [
        *model.coding_.columns,
        *(parse_condition(model.fit_on)[:1] if model.fit_on else ()),
    ]
    if options.contrast and options.contrast[0] not in protected:
        logger.warning(
            "The model did not protect %r, so it removed whatever part of that effect differed "
            "between its sites.",
            options.contrast[0],
        )
    return model


def columns_named(options: Options, saved: Harmonizer | None) -> list[str]:
    """Every column that the run may read, spelled as the user or the model spells it."""
    conditions = [options.fit_on, options.mask_on, options.subset]
    if saved is not None:
        conditions += [saved.fit_on, mask_settings(saved)["mask_on"]]
    return [
        *columns_of([*DEFAULT_TERMS, *(options.preserve or ())]),
        *(() if saved is None else saved.coding_.columns),
        *(parse_condition(text)[0] for text in conditions if isinstance(text, str)),
        *(options.contrast or ())[:1],
        *options.clinical,
        *filter(None, [options.family_column]),
        *options.ignore_column,
    ]


def columns_needed(options: Options, saved: Harmonizer | None, scans: pd.DataFrame) -> list[str]:
    """The columns in which every scan must have a value."""
    if saved is not None and not options.add_sites:
        return columns_to_apply(saved, options)
    if saved is not None:
        columns = [saved.site_column, *saved.coding_.columns]
        conditions = [options.fit_on or saved.fit_on]
    else:
        terms = default_terms(scans) if options.preserve is None else options.preserve
        site = options.site_column or DEFAULT_SITE_COLUMN
        columns = [site, *columns_of(terms), *(options.contrast or ())[:1]]
        conditions = [options.fit_on, options.mask_on]
    return [*columns, *(parse_condition(text)[0] for text in conditions if text)]


def threshold_of(settings: Mapping[str, Any]) -> ConsistencyThreshold:
    """The threshold that these ``mask_settings`` describe."""
    rule = settings["mask_rule"] or DEFAULT_MASK_RULE
    return ConsistencyThreshold(settings["consistency"], settings["mask_on"], rule)


def _announce_demographics(options: Options, scans: pd.DataFrame) -> list[str]:
    """Log which columns stand for age and sex, and return those that the default terms lack."""
    not_found = []
    named = [TASK] if options.preserve is None else columns_of(options.preserve)
    if has_several_tasks(scans) and TASK not in named:
        logger.warning(
            "The scans are of several tasks, and `preserve` does not name task. Where the sites "
            "differ in their tasks, part of the tasks' difference is removed."
        )
    for kind in DEMOGRAPHICS:
        column = column_if_clear(scans, kind, columns_of(options.preserve or ()))
        if column is None and options.preserve is None:
            logger.warning("No column looks like %s, so it is not preserved.", kind)
            not_found.append(kind)
        elif column not in (None, kind):
            unit = f", in {unit_of(str(column))}s" * (kind == AGE)
            logger.info("Taking the column %r as %s%s.", column, kind, unit)
    return not_found


def _preserved_terms(options: Options, scans: pd.DataFrame) -> list[str] | None:
    """The terms asked for, with the column of --contrast, which harmonizing must not flatten."""
    terms = None if options.preserve is None else list(options.preserve)
    if options.contrast is None or options.contrast[0] in columns_of(terms or ()):
        return terms
    fitted, column = scans[rows_where(scans, options.fit_on)], options.contrast[0]
    if fitted[column].nunique() < 2:
        return terms
    if terms is None:
        terms = [t for t in default_terms(scans) if fitted[columns_of([t])[0]].nunique() > 1]
    is_coded = pd.api.types.is_numeric_dtype(scans[column])
    return terms if column in terms else [*terms, f"category({column})" if is_coded else column]


def _fit_id(loaded: Loaded, saved: Harmonizer | None, *settings: Any) -> str:
    """A fingerprint of all that a fit depends on, whatever the method."""
    scans = loaded.cohort.scans
    columns = [PERSON, *columns_needed(loaded.plan.options, saved, scans)]
    values = {column: scans[column].tolist() for column in columns}
    if (times := follow_up(scans, columns)) is not None:
        values[TIME] = [times.time.tolist(), times.visit.tolist(), times.is_longitudinal]
    # Whether failed scans were accepted shows only in which were left out.
    failed = loaded.cohort.failed
    return digest(
        [__version__, loaded.digests, loaded.plan.settings.portable, values, failed, *settings]
    )

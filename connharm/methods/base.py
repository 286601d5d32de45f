"""What every method shares: checks, the design, constant edges, zeros, added sites and saving."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from connharm.catalogue import INFLATION, METHODS
from connharm.checks import diagnoses, sites
from connharm.checks.covariates import codes_of_sex
from connharm.checks.failure import Failure, enforce
from connharm.checks.profiles import Baseline, Magnitude, profiles_of
from connharm.checks.scans import refuse_bad_weights, require_weights
from connharm.checks.screening import Purpose, Screening, accepts_all
from connharm.cohort import PERSON, SCAN, node_count
from connharm.design import Coding, Design, Ranges, pairing, people_of, rows_where
from connharm.design.columns import (
    codes_among,
    level_text,
    levels_of,
    refuse_respellings,
    require_columns,
)
from connharm.design.demographics import default_terms, demographic_of
from connharm.design.ranges import Outside
from connharm.design.terms import columns_of, parse_condition, without_columns
from connharm.design.visits import follow_up, time_columns
from connharm.errors import DataError, ModelError, UsageError, choices
from connharm.methods.arrivals import Arrivals
from connharm.methods.deviations import Deviations, Fitted, Norms
from connharm.methods.model_file import write_model_file
from connharm.methods.targets import columns_to_hide
from connharm.methods.training_set import EdgeSummary, TrainingSet
from connharm.methods.transformer import (
    EdgeTransformer,
    as_list,
    shaped_like,
)
from connharm.results.schema import SCHEMAS
from connharm.results.table import Table
from connharm.runtime.blocks import EdgeArray, map_scan_blocks, select, stacked
from connharm.weights import PROPERTY

logger = logging.getLogger(__name__)

Parameters = dict[str, np.ndarray]

# No property is lowered below this share of itself.
LEAST_KEPT = 0.1
PER_SITE = "site_"
UNKNOWN_SITES = ("error", "adapt")
NO_NORMS = (
    "It holds no norms. Fit it again with hurdle, which always learns them, or have another "
    "method's fit learn them too (`learn_norms`)."
)


class Harmonizer(EdgeTransformer, ABC):
    """What all methods share. They remove site effects, and leave an absent edge absent.

    Parameters
    ----------
    site
        The column of ``covariates`` that names each scan's site, or several, of which each
        combination is a site.
    preserve
        Biology to keep, such as ``["sex", "spline(age)", "group:age"]``. The default is age, its
        square and sex, where those columns exist. ``participant_id`` learns from differences
        within people alone, as for travelling subjects. Change over time is kept in any case.
    reference_site
        Map to this site and leave its weights unchanged. The default is the size-weighted pool.
    fit_on
        ``COLUMN=VALUE``: learn from these scans only.
    ignore_columns
        Diagnosis-like columns that may go unprotected although they differ between sites.
    accept
        The checks to pass over, such as ``["units"]``. They are not saved with the model.
    kind
        What the weights are: an ``amount`` such as a streamline count, a ``property`` such as FA,
        a ``correlation``, or any other ``signed`` value. A missing value stays missing.
    unknown_sites
        What `transform` does with a site that the model never saw: ``error``, or ``adapt`` to learn
        it from all the scans that it is given, as `add_sites` would. The model stays as it is.

    Attributes
    ----------
    site_counts_
        What each site was learnt from.
    mask_, active_
        Per edge: whether it is kept (the others become 0), and whether it is modelled (kept
        edges that were constant in the fit are returned unchanged).
    is_paired_, changes_
        Whether the fit compared people with themselves, and the terms, such as time, that it then
        allowed for within them. Applying the model needs none of those.
    ranges_
        The fitted range of each numeric covariate. Beyond it, effects are held at its end.
    baseline_, sexes_, diagnoses_
        What later scans are checked against.
    is_fraction_
        The weights are a property of which none was over 1, so none is raised beyond that.
    largest_
        Each edge's largest fitted weight, rounded up by less than a factor of 2.
    norms_
        What `deviations` compares scans with, or else the reason why there is nothing.
    parameters_
        The learnt arrays. Those whose name starts with ``site_`` have one row per site.
    provenance_
        What the command line records: the nodes, the measure and the participant settings.
    """

    name: ClassVar[str]
    # False where the site alone decides a scan's adjustment.
    applies_covariates: ClassVar[bool] = True
    # False where the file can do with other slopes than the fit's.
    saves_fitted_slopes: ClassVar[bool] = True
    # Why the model must not be saved. One that was loaded has a file already.
    disclosures_: Sequence[Failure] = ()
    # True where every fit learns norms. They would take longer than the quick methods' own fits.
    learns_norms: bool = False
    norms_: Norms | str = NO_NORMS

    __metadata_request__fit: ClassVar = {
        "covariates": True,
        "mask": UNUSED,
        "lengths": UNUSED,
        "counts": UNUSED,
    }

    def __init__(
        self,
        site: str | Sequence[str] = "site",
        preserve: Sequence[str] | None = None,
        reference_site: str | None = None,
        fit_on: str | None = None,
        ignore_columns: Sequence[str] = (),
        accept: Sequence[str] = (),
        kind: str = "amount",
        unknown_sites: str = "error",
    ) -> None:
        self.site = site
        self.preserve = preserve
        self.reference_site = reference_site
        self.fit_on = fit_on
        self.ignore_columns = ignore_columns
        self.accept = accept
        self.kind = kind
        self.unknown_sites = unknown_sites

    def require_backend(self) -> None:
        """Stop if the fit needs a library or a device that is not there."""

    def require_kind(self) -> None:
        """Stop if the method cannot serve this kind of weight, and say which can."""
        kind = self.weight_kind.name
        if self.name in METHODS and kind not in METHODS[self.name].kinds:
            able = [name for name, method in METHODS.items() if kind in method.kinds]
            raise UsageError(
                f"{self.name} cannot harmonize weights of the kind {kind!r}. "
                f"These methods can: {', '.join(able)}."
            )

    @abstractmethod
    def _fit(self, data: TrainingSet) -> Parameters:
        """Learn numeric arrays, none of which may hold a scan's row or a person's effect."""

    @abstractmethod
    def _fit_new_sites(self, data: TrainingSet) -> Parameters:
        """Learn the ``site_`` rows of the sites in ``data``, given ``parameters_``.

        If the design is paired, its first site is the reference: the same people's scans from the
        model's own sites, harmonized. The caller drops that row.
        """

    @abstractmethod
    def _adjust(self, edges: np.ndarray, design: Design) -> np.ndarray:
        """Harmonize (scans, active edges) into a new array, each scan independently.

        They come as `WeightKind.modelled` gives them. The caller restores absent edges and the
        reference site, and keeps the results within their kind's bounds.
        """

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        covariates: pd.DataFrame | None = None,
        mask: np.ndarray | None = None,
        lengths: EdgeArray | None = None,
        counts: EdgeArray | None = None,
    ) -> Self:
        """Check the scans, and learn the site effects from all but the failed ones.

        Parameters
        ----------
        X
            Weights, as (scans, edges) or (scans, nodes, nodes), or ``Cohort.to_frame()``.
        y
            What a pipeline predicts. It is only used to keep `transform` from reading it.
        covariates
            A row per scan, with the site, the preserved columns and, where people were scanned
            repeatedly, ``participant_id``.
        mask
            The edges to keep, (edges,). The default is all of them.
        lengths
            Streamline lengths, (scans, edges), for a method that uses them.
        counts
            The streamline counts beside a property, which show failed scans better than it can.
        """
        self.require_kind()
        edges, scans = self._unpack(X, covariates, fitting=True)
        if self.unknown_sites not in UNKNOWN_SITES:
            options = choices(self.unknown_sites, UNKNOWN_SITES)
            raise UsageError(f"`unknown_sites` is {self.unknown_sites!r}. {options}")
        usable = self._screen(edges, scans, "fit", counts=counts)
        adapts = self.unknown_sites == "adapt"
        may_leak = y is not None and (adapts or self.applies_covariates)
        hidden = columns_to_hide(scans, y, self.terms, adapts) if may_leak else []
        rows, design = self._learn_design(scans, usable, hidden)
        self.mask_ = np.ones(edges.shape[1], bool) if mask is None else np.array(mask, bool)
        summary = EdgeSummary.of(edges, scans, rows, design, self.weight_kind)
        self.active_ = self.mask_ & summary.varies
        if not (self.active_ & summary.estimable.any(axis=0)).any():
            raise DataError(
                "No edge varies between the fitted scans and is present in enough of them, so "
                "there is nothing to learn. Check the measure and the thresholds."
            )
        data = TrainingSet.of(edges, scans, rows, design, summary, self.active_, lengths)
        doublings = np.frexp(summary.largest / data.typical_weight * (1 + 1e-9))[1]
        self.largest_ = np.where(summary.largest > 0, np.ldexp(data.typical_weight, doublings), 0)
        self.is_fraction_ = bool(self.weight_kind == PROPERTY and summary.largest.max() <= 1)
        self.baseline_ = Baseline.of(profiles_of(select(edges, rows, None), design, data.kind))
        self.sexes_ = codes_of_sex(scans, self.coding_.columns)
        self.disclosures_ = [*sites.check_disclosure(design)] * self.saves_fitted_slopes
        self.site_counts_ = _site_counts(data, added=False)
        self.provenance_: dict[str, Any] = {}
        self.parameters_ = self._fit(data)
        self.norms_ = self._norms_of(edges, scans, rows) if self.learns_norms else NO_NORMS
        return self

    def transform(self, X: Any, *, covariates: pd.DataFrame | None = None) -> Any:
        """Harmonize any scans of the model's sites. The result has the shape of ``X``."""
        check_is_fitted(self, "parameters_")
        edges, scans = self._unpack(X, covariates, fitting=False)
        model = self._adapted(edges, scans) if self.unknown_sites == "adapt" else self
        model._screen(edges, scans, "apply")
        return shaped_like(X, covariates, model._harmonized(edges, scans))

    def _adapted(self, edges: EdgeArray, scans: pd.DataFrame) -> Self:
        """The model with these scans' sites. Any other column could be what is to be predicted."""
        readable = [self.site_column, PERSON, SCAN, *time_columns(scans), *self.coding_.columns]
        model = copy.copy(self)
        model.fit_on, model.diagnoses_ = None, {}
        return model.add_sites(edges, covariates=scans.loc[:, scans.columns.isin(readable)])

    def fit_transform(
        self, X: Any, y: Any = None, *, covariates: pd.DataFrame | None = None, **fit: Any
    ) -> Any:
        """Fit on ``X``, then harmonize it. The scans are checked once."""
        self.fit(X, y, covariates=covariates, **fit)
        edges, scans = self._unpack(X, covariates, fitting=False)
        return shaped_like(X, covariates, self._harmonized(edges, scans))

    def deviations(self, X: Any, *, covariates: pd.DataFrame | None = None) -> Any:
        """Each connection's z score against the fitted controls, in the shape given.

        It is given the scan's site and preserved covariates, but no diagnosis. ``X`` holds weights
        that are not harmonized. An edge that is missing, or is not modelled, gets NaN.
        """
        return self.all_deviations(X, covariates=covariates).edges

    def region_deviations(self, X: Any, *, covariates: pd.DataFrame | None = None) -> np.ndarray:
        """As `deviations`, for each region's connections taken together, (scans, nodes)."""
        node_count(self.n_features_in_)
        return self.all_deviations(X, covariates=covariates).regions

    def all_deviations(self, X: Any, *, covariates: pd.DataFrame | None = None) -> Deviations:
        """The z scores of connections, of regions and of each scan's overall level, at once."""
        check_is_fitted(self, "parameters_")
        norms, (edges, scans) = self.require_norms(), self._unpack(X, covariates, fitting=False)
        design = self.norms_design_of(scans := norms.as_controls(scans))
        require_weights(edges, scans, self.weight_kind)
        self._screen(edges, scans, "apply")
        for outside in self.outside_range(scans):
            logger.warning("deviations: %s", outside.text)
        found = norms.deviations(edges, design)
        return found._replace(edges=shaped_like(X, covariates, found.edges))

    def learn_norms(self, X: Any, *, covariates: pd.DataFrame | None = None) -> Self:
        """Learn what `deviations` needs from the scans that were fitted on, as `Hurdle` does."""
        check_is_fitted(self, "parameters_")
        edges, scans = self._unpack(X, covariates, fitting=False)
        rows = rows_where(scans, self.fit_on) & self._screen(edges, scans, "fit")
        self.norms_ = self._norms_of(edges, scans, rows)
        self.require_norms()
        return self

    def require_norms(self) -> Norms:
        if isinstance(self.norms_, str):
            raise ModelError(f"This {self.name} model cannot give deviations. {self.norms_}")
        return self.norms_

    def norms_design_of(self, scans: pd.DataFrame) -> Design:
        """As `design_of`, and stop if the model has no norms for these scans."""
        norms = self.require_norms()
        return norms.of_own_sites(self._full_design(norms.as_controls(scans)))

    def _full_design(self, scans: pd.DataFrame) -> Design:
        """With the people and the covariates, even where the method's own map needs neither."""
        site = self._site_codes(scans)
        covariates = self.ranges_.encoded(self.coding_, scans, np.array(self.sites_)[site])
        return Design(tuple(self.sites_), site, people_of(scans), covariates)

    def _norms_of(self, edges: EdgeArray, scans: pd.DataFrame, rows: np.ndarray) -> Norms | str:
        fitted = self._fitted(edges, scans, rows)
        return Norms.learn(fitted, self.coding_, self.weight_kind, self.active_)

    def _fitted(self, edges: EdgeArray, scans: pd.DataFrame, rows: np.ndarray) -> Fitted:
        scans = scans[rows]
        return Fitted(edges, rows, scans, self._full_design(scans), self._protected(()))

    def _harmonized(self, edges: EdgeArray, scans: pd.DataFrame) -> EdgeArray:
        blocks = map_scan_blocks(self.harmonize_block, edges, self.design_of(scans))
        for outside in self.outside_range(scans):
            logger.warning("%s: %s", self.name, outside.text)
        try:
            return stacked(blocks, like=edges)
        except _BadWeightError:
            refuse_bad_weights(edges, scans, self.weight_kind)

    def add_sites(
        self,
        X: Any,
        *,
        covariates: pd.DataFrame | None = None,
        fit_on: str | None = None,
        lengths: EdgeArray | None = None,
    ) -> Self:
        """Return a model that also knows the new sites among these scans.

        The model itself, and the results of its own sites, do not change. The original scans are
        not needed. ``fit_on`` chooses the scans to learn from, and defaults to the model's own.
        These also refine the covariates' slopes, and extend their ranges, for the new sites. Where
        most of a site's people also have scans from known sites here, it is learnt from the pairs.
        """
        check_is_fitted(self, "parameters_")
        edges, scans = self._unpack(X, covariates, fitting=False)
        site, names = self._sites_in(scans)
        refuse_respellings({*names, *self.sites_}, self.site_column)
        extended, fit_on = copy.copy(self), fit_on or self.fit_on
        if {*names} <= {*self.sites_}:
            return extended
        usable = self._screen(edges, scans, "add", fit_on)
        everyone = Design(tuple(names), site, people_of(scans), np.empty((len(scans), 0)))
        arrivals = Arrivals.of(self, edges, lengths, scans, everyone, usable, fit_on)
        while not {*names} <= {*extended.sites_}:
            extended = extended._with_sites(*arrivals.next_for(extended))
        return extended

    def _with_sites(self, data: TrainingSet, edges: EdgeArray, ranges: Ranges) -> Self:
        """A copy that knows the sites of ``data``, whose scans' whole ``edges`` these are."""
        extended, own = copy.copy(self), slice(int(data.design.is_paired), None)
        extended.ranges_ = ranges
        profiles = profiles_of(edges, data.design, data.kind)
        extended.baseline_ = self.baseline_.with_sites(profiles[own])
        extended.site_counts_ = self.site_counts_ + _site_counts(data, added=True)[own]
        extended.provenance_ = copy.deepcopy(self.provenance_)
        added = self._fit_new_sites(data)
        extended.parameters_ = {
            name: np.concatenate([array, added[name][own]]) if name.startswith(PER_SITE) else array
            for name, array in self.parameters_.items()
        }
        if isinstance(self.norms_, Norms):
            rows = data.design.site >= own.start
            extended.norms_ = self.norms_.with_sites(extended._fitted(edges, data.scans, rows))
        return extended

    def screening(
        self, scans: pd.DataFrame, purpose: Purpose, fit_on: str | None = None
    ) -> Screening:
        """The checks for these scans. Stops if they lack the sites that the checks go by."""
        names = self._sites_in(scans)[1]
        accept, fit_on = as_list(self.accept), fit_on or self.fit_on
        if purpose == "fit":
            sites.require_several_sites(scans, self.site_column, names)
            terms = default_terms(scans) if self.terms is None else self.terms
            protected = None if self.absorbs_people else self._protected(columns_of(terms))
            return Screening(self.site_column, accept, purpose, terms, protected, fit_on)
        if purpose == "apply":
            self._site_codes(scans)
        terms = self.coding_.terms * (purpose == "add" or self.applies_covariates)
        is_guarded = purpose == "add" and not self.absorbs_people
        protected = self._protected(self.coding_.columns) if is_guarded else None
        known = self.baseline_, self.sites_, self.sexes_, self.ranges_.fitted, self.diagnoses_
        return Screening(self.site_column, accept, purpose, terms, protected, fit_on, *known)

    def site_summary(self) -> Table:
        """A row per site on what the model learnt. A method may add columns."""
        return SCHEMAS["model"].table(pd.DataFrame(self.site_counts_))

    def findings(self) -> list[str]:
        """Plain sentences on anything in the fit that needs the user's attention."""
        return []

    def outside_range(self, covariates: pd.DataFrame) -> list[Outside]:
        """Describe the scans whose covariates lie outside the fitted range."""
        site, names = self._sites_in(covariates)
        return list(self.ranges_.outside(covariates, np.array(names)[site]))

    def save(self, path: str | Path) -> None:
        """Write the model as a NumPy archive with no pickle, no identifier and no scan.

        It is not anonymous: whoever holds a scan can tell whether it was fitted on.
        """
        check_is_fitted(self, "parameters_")
        enforce(self.disclosures_, as_list(self.accept))
        header = {
            "method": self.name,
            "settings": self.settings,
            "coding": asdict(self.coding_),
            "ranges": asdict(self.ranges_),
            "changes": self.changes_,
            "is_paired": self.is_paired_,
            "census": self.site_counts_,
            "diagnoses": self.diagnoses_,
            "is_fraction": self.is_fraction_,
            "features": self.features_,
            "sexes": self.sexes_,
            "magnitudes": self.baseline_.magnitudes,
            "unlike_sites": self.baseline_.unlike,
            "provenance": self.provenance_,
        }
        arrays = {"mask": self.mask_, "active": self.active_, "largest": self.largest_}
        arrays["ranks"] = self.baseline_.ranks
        header["norms"], norms = Norms.stored(self.norms_)
        write_model_file(Path(path), header, arrays | norms | self._saved_parameters())

    def _saved_parameters(self) -> Parameters:
        """What a file may hold of ``parameters_``."""
        return self.parameters_

    @property
    def is_reduced(self) -> bool:
        """Whether the model's file left out a part of the fit, to protect the fitted scans."""
        return "reduced" in self.parameters_

    @classmethod
    def restore(cls, header: dict[str, Any], arrays: Parameters) -> Self:
        """Rebuild a model from what ``save`` wrote. Users call ``connharm.load_model``."""
        model = cls(**header["settings"])
        model.coding_ = Coding(**header["coding"])
        model.ranges_ = Ranges(**header["ranges"])
        model.changes_, model.is_paired_ = header["changes"], header["is_paired"]
        model.site_counts_ = header["census"]
        model.diagnoses_ = header["diagnoses"]
        model.is_fraction_ = header["is_fraction"]
        model.features_ = header["features"]
        model.sexes_ = header["sexes"]
        magnitudes = {site: Magnitude(*values) for site, values in header["magnitudes"].items()}
        model.baseline_ = Baseline(arrays.pop("ranks"), magnitudes, header["unlike_sites"])
        model.provenance_ = header["provenance"]
        model.mask_, model.active_ = arrays.pop("mask"), arrays.pop("active")
        model.largest_ = arrays.pop("largest")
        model.n_features_in_ = len(model.mask_)
        stored = header.get("norms", NO_NORMS)
        model.norms_ = Norms.restore(stored, arrays, model.weight_kind, model.active_)
        model.parameters_ = arrays
        return model

    def design_of(self, scans: pd.DataFrame) -> Design:
        """Code scans as the fitted ones were, and stop if the model cannot harmonize them."""
        site = self._site_codes(scans)
        covariates = np.empty((len(scans), 0))
        if self.applies_covariates:
            covariates = self.ranges_.encoded(self.coding_, scans, np.array(self.sites_)[site])
        reference = self._reference_among(self.sites_)
        return Design(tuple(self.sites_), site, np.arange(len(scans)), covariates, reference)

    def harmonize_block(self, block: np.ndarray, design: Design) -> np.ndarray:
        """Harmonize (scans, edges) in memory, given their ``design_of``."""
        kind = self.weight_kind
        if not kind.allows(block):
            raise _BadWeightError
        edges = np.ascontiguousarray(select(block, None, self.active_))
        # What overflows is limited or refused below, and what an absent edge gives is not used.
        with np.errstate(over="ignore", invalid="ignore"):
            values = kind.modelled(edges)
            adjusted = kind.restored(self._adjust(values, design))
        if kind.is_correlation:
            np.copyto(adjusted, edges, where=np.isnan(values))
        if (limit := self.limit) is not None:
            np.minimum(adjusted, np.maximum(edges, limit[self.active_]), out=adjusted)
        if design.reference is not None:
            unchanged = design.site == design.reference
            adjusted[unchanged] = edges[unchanged]
        is_absent = ~kind.present(edges)
        np.copyto(adjusted, 0, where=is_absent)
        if not np.isfinite(adjusted).all():
            raise DataError(
                f"{self.name} gave a weight that is not finite. A covariate or a weight is "
                "probably far outside the fitted range: check their units."
            )
        if kind.is_signed:
            adjusted[is_absent] = np.nan
        else:
            # A property that fell to 0 would read as missing.
            np.maximum(adjusted, 0 if kind.is_amount else LEAST_KEPT * edges, out=adjusted)
        if self.is_fraction_:
            np.minimum(adjusted, np.maximum(edges, 1), out=adjusted)
        if self.active_.all():
            return adjusted
        result = np.multiply(block, self.mask_, order="C")
        result[:, self.active_] = adjusted
        return result

    def inflated(self, before: np.ndarray, after: np.ndarray, largest: np.ndarray) -> np.ndarray:
        """Mark the weights that were raised far over their edge's ``largest``, or to the limit."""
        if self.weight_kind.is_signed:
            return np.zeros(after.shape, bool)
        far = after > INFLATION * np.maximum(before, largest)
        return far if self.limit is None else far | ((after > before) & (after >= self.limit))

    @property
    def settings(self) -> dict[str, Any]:
        """The parameters without ``accept``, which holds for one cohort and not for the next."""
        settings = {name: value for name, value in self.get_params().items() if name != "accept"}
        return settings | {"site": self.site_column}

    @property
    def sites_(self) -> list[str]:
        """The sites that the model can harmonize."""
        return [row["site"] for row in self.site_counts_]

    @property
    def limit(self) -> np.ndarray | None:
        """Per edge, the weight that none is raised beyond, if the method has such a limit."""
        return None

    @property
    def terms(self) -> list[str] | None:
        """``preserve`` as a list."""
        return None if self.preserve is None else as_list(self.preserve)

    @property
    def preserved(self) -> list[str]:
        """All the terms that the fit kept apart from the site effects."""
        return [*self.coding_.terms, *self.changes_, *[PERSON] * self.absorbs_people]

    @property
    def absorbs_people(self) -> bool:
        return PERSON in (self.terms or ())

    def _screen(
        self,
        edges: EdgeArray,
        scans: pd.DataFrame,
        purpose: Purpose,
        fit_on: str | None = None,
        counts: EdgeArray | None = None,
    ) -> np.ndarray:
        """Run the checks, and mark the scans that may be learnt from."""
        cohort = self._cohort(edges, scans, counts)
        if accepts_all(as_list(self.accept)):
            return np.ones(len(scans), bool)
        screening = self.screening(scans, purpose, fit_on)
        if purpose == "apply":
            # A copy changes no result here, and a scan may be repeated to try other covariates.
            screening = replace(screening, finds_copies=False)
        return screening.run(cohort).usable

    def _protected(self, preserved: Sequence[str]) -> set[str]:
        return {self.site_column, *preserved, *as_list(self.ignore_columns)}

    def _site_codes(self, scans: pd.DataFrame) -> np.ndarray:
        self._require_sites(scans)
        remedy = "Correct the name, or extend the model to the site (`add_sites`)."
        return codes_among(scans, self.site_column, self.sites_, remedy)

    def _require_sites(self, scans: pd.DataFrame) -> None:
        sites.require_site_column(scans, self.site_column)
        require_columns(scans, [self.site_column])

    def _sites_in(self, scans: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
        self._require_sites(scans)
        return levels_of(scans, self.site_column)

    def _reference_among(self, names: list[str]) -> int | None:
        if self.reference_site is None:
            return None
        wanted = level_text(self.reference_site)
        if wanted not in names:
            raise UsageError(f"There is no reference site {wanted!r}. {choices(wanted, names)}")
        return names.index(wanted)

    def _learn_design(
        self, scans: pd.DataFrame, usable: np.ndarray, hidden: Sequence[str] = ()
    ) -> tuple[np.ndarray, Design]:
        """Choose and code the scans to fit on, and stop if they cannot support a fit."""
        site, names = self._sites_in(scans)
        sites.require_several_sites(scans, self.site_column, names)
        rows = rows_where(scans, self.fit_on) & usable
        reference, absorbs = self._reference_among(names), self.absorbs_people
        everyone = Design(
            tuple(names), site, people_of(scans), np.empty((len(scans), 0)), reference, absorbs
        )
        times = follow_up(scans, columns_of(self.terms or ()))
        if absorbs:
            require_columns(scans, [PERSON])
            rows = sites.own_controls(everyone, rows, times, self.fit_on)
        fitted, design = (scans, everyone) if rows.all() else (scans[rows], everyone[rows])
        sites.require_enough_people(design, self.fit_on)
        design = design.renumbered()
        may_be_constant = parse_condition(self.fit_on)[:1] if self.fit_on else ()
        terms = self.terms
        if terms is None and pairing.travellers(design).all():
            # Everyone's age and sex are the same at their sites, so slopes would only add noise.
            hidden = [*hidden, *filter(demographic_of, scans)]
        if hidden:
            fitted, terms = fitted.drop(columns=hidden), terms and without_columns(terms, hidden)
        coding, coded = Coding.learn_and_encode(fitted, terms, design, may_be_constant)
        design, self.changes_ = pairing.paired(
            replace(design, covariates=coded), fitted, times and times.of(rows), terms or ()
        )
        self.changes_ += coding.terms * absorbs
        self.is_paired_ = design.is_paired
        self.coding_ = Coding() if absorbs else coding
        self.ranges_ = Ranges.learn(fitted, self.coding_.quantities)
        protected = self._protected(self.coding_.columns)
        counts = {} if absorbs else diagnoses.people_by_site(fitted, design, protected)
        self.diagnoses_ = diagnoses.totals(counts)
        return rows, design


class _BadWeightError(DataError):
    """A block holds an impossible weight. The caller knows whose scans they are."""


def _site_counts(data: TrainingSet, added: bool) -> list[dict[str, Any]]:
    design, thin = data.design, (~data.estimable).sum(axis=1)
    counts = zip(design.people_per_site, design.scans_per_site, thin, strict=True)
    return [
        {
            "site": site,
            "people": int(people),
            "scans": int(scans),
            "thin_edges": int(edges),
            "added": added,
        }
        for site, (people, scans, edges) in zip(design.sites, counts, strict=True)
    ]

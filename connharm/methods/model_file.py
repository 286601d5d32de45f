"""The model file: a NumPy archive of plain arrays, with a JSON description and no pickle."""

import json
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from connharm.design.demographics import SEX, demographic_of
from connharm.design.terms import parse_terms
from connharm.errors import MissingInputError, ModelError
from connharm.runtime.files import whole_file
from connharm.version import __version__

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

FORMAT_VERSION = 2
# Models are stored uncompressed, so an archive that expands further than this is not one.
MOST_EXPANSION = 200
# Where a file records no range, values within this many standard deviations count as inside it.
USUAL_DEVIATIONS = 3
_DAMAGE = (zipfile.BadZipFile, zlib.error, TokenError, SyntaxError, EOFError, RuntimeError, OSError)


def write_model_file(path: Path, header: Header, arrays: Arrays) -> None:
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    description = {**header, "connharm_version": __version__, "arrays": shapes}
    members = {
        "format_version": np.array(FORMAT_VERSION),
        "header": np.array(json.dumps(description, sort_keys=True, default=_plain)),
        **arrays,
    }
    with whole_file(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **members)


def read_model_file(path: Path) -> tuple[Header, Arrays]:
    """The header and the arrays, brought to the present format with the same results."""
    if not path.is_file():
        raise MissingInputError(
            f"There is no model file {str(path)!r}. A group run writes one as group/*_model.npz."
        )
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            expanded = sum(member.file_size for member in archive.zip.infolist())
            if expanded > MOST_EXPANSION * path.stat().st_size:
                raise damaged(path, "it expands hugely")
            version = int(archive["format_version"])
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{str(path)!r} has model format version {version}, and this release reads up "
                    f"to {FORMAT_VERSION}. Upgrade to a newer connharm."
                )
            header = json.loads(str(archive["header"]))
            arrays = {name: archive[name] for name in header["arrays"]}
    except ModelError:
        raise
    except (*_DAMAGE, KeyError, TypeError, ValueError) as error:
        raise damaged(path, str(error)) from None
    for name, array in arrays.items():
        if list(array.shape) != header["arrays"][name] or array.dtype.kind not in "biuf":
            raise damaged(path, f"{name!r} has another shape or type than its description")
    if version == 1:
        try:
            _upgrade_format_1(header, arrays)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(path, f"its description is wrong: {error}") from None
    return header, arrays


def damaged(path: Path, reason: str) -> ModelError:
    return ModelError(
        f"{str(path)!r} is damaged, or is not a connharm model ({reason}). "
        "Get a fresh copy of the group/*_model.npz file."
    )


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _upgrade_format_1(header: Header, arrays: Arrays) -> None:
    """Format 1 has no ranges, largest weights or baseline, and its hurdle knows no scale."""
    header["ranges"] = _estimated_ranges(header["coding"], header["census"])
    arrays["largest"] = np.zeros(len(arrays["mask"]))
    # The consistent edges are mostly the strong ones, so the mask can show another node order.
    arrays["ranks"] = arrays["mask"].astype(np.uint8)
    header |= {"is_fraction": False, "features": None, "changes": [], "is_paired": False}
    header |= {"magnitudes": {}, "unlike_sites": [], "sexes": _codes_of_sex(header["coding"])}
    if header["method"] == "hurdle":
        sites = len(header["census"])
        arrays |= _hurdle_without_scale(arrays)
        arrays["site_slopes"] = np.tile(arrays["slopes"], (sites, 1, 1))
        arrays["site_scale"] = np.zeros(sites)
    elif header["method"] == "vae":
        inner = {n.removesuffix("_of_hurdle"): a for n, a in arrays.items() if "_of_hurdle" in n}
        arrays |= {f"{name}_of_hurdle": new for name, new in _hurdle_without_scale(inner).items()}
    elif header["method"].endswith(("combat", "covbat")):
        # Zeros were values like any other, so every scan counted on every edge.
        arrays["presence"] = np.ones(arrays["active"].sum())
    for unused in ("pattern_variance", "slope_noise", "unadjusted", "least_gap"):
        for name in (unused, f"{unused}_of_hurdle"):
            arrays.pop(name, None)


def _codes_of_sex(coding: Header) -> list[str]:
    """Its levels or, for two adjacent numbers, those that alone give its mean and its spread."""
    for name in (term for term in coding["terms"] if demographic_of(term) == SEX):
        if name in coding["levels"]:
            return coding["levels"][name]
        place = coding["owners"].index(name)
        low, share = divmod(coding["centre"][place], 1)
        if np.isclose(share * (1 - share), coding["scale"][place] ** 2):
            return [str(int(low)), str(int(low) + 1)]
    return []


def _hurdle_without_scale(arrays: Arrays) -> Arrays:
    """With no weight on any edge, every scan has the scale 1."""
    terms, edges = arrays["slopes"].shape
    # A model of travelling subjects has none of what only adding a site needs.
    noise, people = arrays.get("slope_noise", np.zeros((terms, terms))), arrays.get("people", 0)
    # A covariate that had one slope for all edges keeps it about as firmly as any other.
    precision = np.linalg.pinv(noise) + people * np.diag(noise.diagonal() < 1e-15)
    return {
        "scale_weights": np.zeros(edges),
        "scale_slopes": np.zeros((terms, 1)),
        "scale_centre": np.zeros(()),
        "target_scale": np.zeros(()),
        "slope_precision": precision,
        "patterns": np.empty((0, edges)),
    }


def _estimated_ranges(coding: Header, site_counts: list[Header]) -> Header:
    """No one of n values lies over √(n − 1) standard deviations from their mean (Samuelson 1968).

    Holding effects only beyond that changes no fitted scan. Nothing bounds a site that was added.
    """
    farthest = np.sqrt(sum(site["scans"] for site in site_counts if not site["added"]) - 1)
    usual, possible = {}, {}
    for name in coding["terms"]:
        factor, *others = parse_terms([name])[-1]
        if others or name in coding["levels"] or factor.kind == "power":
            continue
        first = coding["owners"].index(name)
        ends = coding["centre"][first] + coding["scale"][first] * np.outer(
            [USUAL_DEVIATIONS, farthest], [-1, 1]
        )
        ends[0] = ends[0].clip(*ends[1])
        usual[factor.column], possible[factor.column] = (
            np.exp(ends) if factor.kind == "log" else ends
        ).tolist()
    anything = {column: [-np.inf, np.inf] for column in usual}
    sites = {site["site"]: anything if site["added"] else possible for site in site_counts}
    return {"fitted": usual, "sites": sites, "estimated": True}

"""The truth behind a simulation: a typical brain, and the effects planted on each edge."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd
from scipy.special import gammaln

from connharm.cohort import edge_nodes
from connharm.simulate.settings import Settings

HALF_AXES_MM = np.array([62.0, 82.0, 55.0])
MIDLINE_GAP_MM = 4.0
DECAY_MM = 22.0
MODULES_PER_HEMISPHERE = 4
MEDIAN_WEIGHT = 40.0
LOG_WEIGHT_LIMIT = 7.5
PERSON_PATTERNS = 8
SITE_PATTERNS = 2
AFFECTED_NODE_SHARE = 0.2


@dataclass(frozen=True)
class Anatomy:
    """The nodes, and for each edge its typical weight, its length (mm) and its gamma shape.

    ``positions`` are the nodes' millimetres from the brain's middle, (nodes, 3).
    """

    nodes: pd.DataFrame
    weights: np.ndarray
    lengths: np.ndarray
    shapes: np.ndarray
    positions: np.ndarray

    def patterns(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Random (count, edges) patterns of unit variance, alike on edges that share a node."""
        first, second = edge_nodes(len(self.nodes))
        at_nodes = random.standard_normal((count, len(self.nodes)))
        own = random.standard_normal((count, len(first)))
        return (at_nodes[:, first] + at_nodes[:, second]) / 2 + own / np.sqrt(2)


def draw_anatomy(nodes: int, random: np.random.Generator) -> Anatomy:
    """Make weights that fall with distance, and rise within modules and between twin regions."""
    regions = -(-nodes // 2)
    region, right = np.arange(nodes) % regions, np.arange(nodes) >= regions
    places = _places(regions, random)
    centres = places[random.permutation(regions)[:MODULES_PER_HEMISPHERE]]
    module = np.linalg.norm(places[:, None] - centres, axis=2).argmin(1)[region]
    size = random.normal(0, 0.45, regions)[region]
    positions = places[region]
    positions[~right, 0] *= -1

    first, second = edge_nodes(nodes)
    distances = np.linalg.norm(positions[first] - positions[second], axis=1)
    crossing = right[first] != right[second]
    log_weights = (
        -distances / DECAY_MM
        + size[first]
        + size[second]
        + 0.9 * (module[first] == module[second])
        - 0.8 * crossing
        + 2.5 * (region[first] == region[second])
        + random.normal(0, 0.7, len(first))
    )
    # Without a soft limit, one edge would hold a tenth of all streamlines.
    limited = LOG_WEIGHT_LIMIT * np.tanh((log_weights - np.median(log_weights)) / LOG_WEIGHT_LIMIT)
    weights = MEDIAN_WEIGHT * np.exp(limited)
    lengths = 8 + distances * random.uniform(1.1, 1.4, len(first)) + 15 * crossing
    # Strong edges are the consistent ones, as in real tractography.
    shapes = 2.5 * (weights / MEDIAN_WEIGHT) ** 0.4 * random.lognormal(0, 0.25, len(first))
    return Anatomy(_node_table(region, right), weights, lengths, shapes.clip(1, 40), positions)


def _places(regions: int, random: np.random.Generator) -> np.ndarray:
    """Spread regions evenly over the right half of an ellipsoid, some of them deep inside."""
    outward = (np.arange(regions) + 0.5) / regions
    angle = np.arange(regions) * np.pi * (3 - np.sqrt(5))
    around = np.sqrt(1 - outward**2)
    directions = np.column_stack([outward, around * np.cos(angle), around * np.sin(angle)])
    depth = random.beta(5, 1, (regions, 1))
    return directions * depth * HALF_AXES_MM + [MIDLINE_GAP_MM, 0, 0]


def _node_table(region: np.ndarray, right: np.ndarray) -> pd.DataFrame:
    digits = len(str(region.max() + 1))
    labels = [
        f"{'rh' if is_right else 'lh'}-region{number + 1:0{digits}}"
        for number, is_right in zip(region, right, strict=True)
    ]
    return pd.DataFrame({"label": labels, "hemisphere": np.where(right, "R", "L")})


@dataclass(frozen=True)
class Biology:
    """Effects on the log weight of each edge, (edges,).

    Attributes
    ----------
    age, age_squared
        Per decade from age 42, and per squared decade.
    sex
        Men minus women.
    patient
        The average patient minus controls: negative on the affected edges and 0 on the others.
    patterns
        (patterns, edges), on each of which every person has a standard normal score.
    """

    age: np.ndarray
    age_squared: np.ndarray
    sex: np.ndarray
    patient: np.ndarray
    patterns: np.ndarray


def draw_biology(anatomy: Anatomy, settings: Settings, random: np.random.Generator) -> Biology:
    age, age_squared, sex = anatomy.patterns(3, random)
    nodes = len(anatomy.nodes)
    affected = random.permutation(nodes) < max(1, round(AFFECTED_NODE_SHARE * nodes))
    first, second = edge_nodes(nodes)
    patterns = anatomy.patterns(PERSON_PATTERNS, random) / np.sqrt(PERSON_PATTERNS)
    return Biology(
        age=settings.age_effect * (0.9 * age - 0.45),
        age_squared=settings.age_effect * 0.1 * (age_squared - 1),
        sex=settings.sex_effect * (0.9 * sex + 0.45),
        patient=np.where(affected[first] | affected[second], -settings.patient_deficit, 0.0),
        patterns=settings.person_spread * patterns,
    )


@dataclass(frozen=True)
class ScannerEffects:
    """What each site does to each edge, (sites, edges).

    Attributes
    ----------
    factors
        Multiply the mean weight. Their geometric mean over the cohort's scans is 1.
    powers
        To which the gamma noise is raised: above 1, weights spread more.
    patterns
        (sites, patterns, edges), on each of which every scan has a standard normal score.
    detection
        Multiplies the weight at which the edge is detected half of the time.
    log_gains
        The factors' logs, less what the powers and patterns would add to the mean.
    """

    factors: np.ndarray
    powers: np.ndarray
    patterns: np.ndarray
    detection: np.ndarray
    log_gains: np.ndarray


def draw_site_effects(
    anatomy: Anatomy, settings: Settings, scans_per_site: np.ndarray, random: np.random.Generator
) -> ScannerEffects:
    sites = len(scans_per_site)
    long = (anatomy.lengths - anatomy.lengths.mean()) / anatomy.lengths.std()

    def differences(overall: float, by_length: float) -> np.ndarray:
        """Of about unit variance, and centred on the cohort's scans."""
        local = np.sqrt(1 - overall**2 - by_length**2)
        values = (
            overall * site_scores(sites, random)[:, None]
            + by_length * site_scores(sites, random)[:, None] * long
            + local * anatomy.patterns(sites, random)
        )
        return values - np.average(values, axis=0, weights=scans_per_site)

    log_factors = settings.site_mean * differences(overall=0.6, by_length=0.3)
    powers = np.exp(settings.site_spread * differences(overall=0.8, by_length=0))
    detection = np.exp(settings.site_detection * differences(overall=0.8, by_length=0.2))
    patterns = anatomy.patterns(sites * SITE_PATTERNS, random).reshape(sites, SITE_PATTERNS, -1)
    patterns *= settings.site_covariance / np.sqrt(SITE_PATTERNS)
    shapes = anatomy.shapes
    log_mean_of_power = (
        gammaln(shapes + powers) - gammaln(shapes + 1) - (powers - 1) * np.log(shapes)
    )
    log_gains = log_factors - log_mean_of_power - (patterns**2).sum(1) / 2
    return ScannerEffects(np.exp(log_factors), powers, patterns, detection, log_gains)


def site_scores(sites: int, random: np.random.Generator) -> np.ndarray:
    """Shuffled normal quantiles of unit variance, so that no seed makes two sites alike."""
    scores = np.array([NormalDist().inv_cdf((rank + 0.5) / sites) for rank in range(sites)])
    return random.permutation(scores / (scores.std() or 1))

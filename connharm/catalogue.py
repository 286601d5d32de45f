"""The methods and checks on offer. These lists import none of them, which keeps --help quick."""

from typing import NamedTuple

# Described in `connharm.weights`.
WEIGHT_KINDS = ("amount", "property", "correlation", "signed")
_NOT_NEGATIVE = WEIGHT_KINDS[:2]

# The orders in which a flat row can list a matrix, each with what makes it.
EDGE_ORDERS = {
    "rows": "1-2, 1-3, 1-4, as from NumPy's triu_indices, squareform, MATLAB's tril, R's lower.tri",
    "columns": "1-2, 1-3, 2-3, as from MATLAB's triu, R's upper.tri, NumPy's tril_indices, nilearn",
    "rows-diagonal": "the same as rows, but with the diagonal: 1-1, 1-2, 1-3",
    "columns-diagonal": "the same as columns, but with the diagonal: 1-1, 1-2, 2-2",
    "full": "the whole matrix, flattened",
}
EXPORT_FORMATS = ("mat", "npz", "csv")


class Method(NamedTuple):
    """Where a method's estimator is, under ``connharm.methods``, and what it does.

    ``libraries`` are the optional ones that its fit needs, which the extra of its name installs.
    ``kinds`` are those of weight that it can serve.
    """

    module: str
    estimator: str
    description: str
    libraries: tuple[str, ...] = ()
    uses_lengths: bool = False
    kinds: tuple[str, ...] = WEIGHT_KINDS


METHODS = {
    "hurdle": Method("hurdle", "Hurdle", "matches each edge's presence and distribution"),
    "gamma-glm": Method(
        "gamma_glm", "GammaGLM", "divides each edge by its site's factor", kinds=_NOT_NEGATIVE
    ),
    "combat": Method("combat", "ComBat", "matches each edge's mean and variance"),
    "covbat": Method("covbat", "CovBat", "ComBat, then matches the covariance of edges"),
    "log-combat": Method("combat", "LogComBat", "ComBat on log weights", kinds=_NOT_NEGATIVE),
    "log-covbat": Method("covbat", "LogCovBat", "CovBat on log weights", kinds=_NOT_NEGATIVE),
    "vae": Method(
        "vae",
        "SiteVAE",
        "a site-conditional variational autoencoder",
        ("torch",),
        uses_lengths=True,
        kinds=("amount",),
    ),
}
DEFAULT_METHOD = "hurdle"
# A method has inflated a weight that it raises to this many times the edge's largest input.
INFLATION = 10
# The column "site × scanner" holds each scan's combination of those two.
SITE_JOINER = " × "

DEFAULT_PERMUTATIONS = 5000
# With fewer, no p-value could be below 0.05.
FEWEST_PERMUTATIONS = 20

# Each check before the fit, and what its failure means, as a methods section would say it.
CHECKS = {
    "triangle": "a triangular matrix had stray cells in its other half",
    "node-order": "a site’s connectomes did not resemble the others’",
    "units": "a site’s weights were on another scale than the others’",
    "kind": "weights that were taken for streamline counts looked like FA",
    "zeros": "many signed weights were exactly 0, as after thresholding",
    "duplicates": "the same matrix occurred more than once",
    "age": "some ages were not plausible",
    "sex": "the sites coded sex differently",
    "missing-codes": "a covariate held what looked like a code for a missing value",
    "diagnosis": "an unprotected diagnosis differed between the sites",
    "time": "everyone changed scanner at the same visit",
    "failed-scans": "some scans looked like failures",
    "few-people": "the model’s file could give single scans away",
}


def desc_label(method: str) -> str:
    """A method's name as it stands in file names."""
    return method.replace("-", "")

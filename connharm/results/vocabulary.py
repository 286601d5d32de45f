"""What the findings and the reports call things, for each kind of weight."""

from typing import NamedTuple

from connharm.weights import AMOUNT, CORRELATION, PROPERTY, SIGNED


class Vocabulary(NamedTuple):
    """The words that differ between the kinds.

    Attributes
    ----------
    connectomes, weights
        What the matrices are, and what one weight is.
    level, coverage
        What the columns ``total_weight`` and ``density`` hold.
    evened
        What `WeightKind.evened` gives.
    lacked
        What an empty region has none of.
    origin
        What to look at when a scan is unusual.
    """

    connectomes: str
    weights: str
    level: str
    coverage: str
    evened: str
    lacked: str
    origin: str

    def trait(self, outlier: str) -> str:
        """A value of the column ``outlier``, as a sentence has it."""
        return {"total weight": self.level, "density": self.coverage}.get(outlier, outlier).lower()


VOCABULARY = {
    AMOUNT: Vocabulary(
        connectomes="structural connectomes",
        weights="an amount of connection",
        level="Total weight",
        coverage="Density",
        evened="square-root weights",
        lacked="edge",
        origin="images and tractography",
    ),
    PROPERTY: Vocabulary(
        connectomes="property-weighted structural connectomes",
        weights="a property of the connection",
        level="Mean weight",
        coverage="Density",
        evened="weights",
        lacked="edge",
        origin="images and tractography",
    ),
    CORRELATION: Vocabulary(
        connectomes="functional connectomes",
        weights="a correlation",
        level="Mean correlation",
        coverage="Share of edges with a value",
        evened="Fisher’s z values",
        lacked="signal",
        origin="images, head motion and denoising",
    ),
    SIGNED: Vocabulary(
        connectomes="signed connectomes",
        weights="a value that may be negative",
        level="Mean weight",
        coverage="Share of edges with a value",
        evened="weights",
        lacked="value",
        origin="images, head motion and processing",
    ),
}

# One in twenty of a healthy person's z scores lies beyond this.
USUAL_Z = 1.96

"""What the methods on a log scale share: the papers' offset, and a limit on raised weights."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from connharm.errors import UsageError
from connharm.methods.base import Harmonizer
from connharm.methods.training_set import TrainingSet

# No weight is raised beyond this multiple of the largest that its edge had in the fit.
HEADROOM = 2


class OffsetHarmonizer(Harmonizer):
    """A harmonizer that can add the papers' constant c, ``offset``, to every weight."""

    # The default offset, as a share of a typical weight. With 0, zeros are left out of the fit.
    relative_offset: ClassVar[float]

    def __init__(
        self,
        site: str | Sequence[str] = "site",
        preserve: Sequence[str] | None = None,
        reference_site: str | None = None,
        fit_on: str | None = None,
        ignore_columns: Sequence[str] = (),
        offset: float | None = None,
        accept: Sequence[str] = (),
        kind: str = "amount",
        unknown_sites: str = "error",
    ) -> None:
        super().__init__(
            site, preserve, reference_site, fit_on, ignore_columns, accept, kind, unknown_sites
        )
        self.offset = offset

    @property
    def limit(self) -> np.ndarray | None:
        """A site that barely sees an edge gets a huge factor, which its few strong weights belie.

        The published forms, with an explicit offset, have no limit.
        """
        if self.offset is not None:
            return None
        return np.where(self.largest_ > 0, HEADROOM * self.largest_, np.inf)

    def _offset_for(self, data: TrainingSet) -> float:
        if self.offset is not None and not data.kind.is_amount:
            raise UsageError(
                "An offset makes absent edges into values, and a property has none there. "
                "Leave out `offset`."
            )
        if self.offset is None:
            return self.relative_offset * data.typical_weight * data.kind.is_amount
        if not 0 < self.offset < np.inf:
            raise UsageError(f"The offset must be above 0, not {self.offset}. Try the default.")
        return float(self.offset)

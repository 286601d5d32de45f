"""The base of the methods that add the papers' constant c to every weight."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from connharm.errors import UsageError
from connharm.methods.base import Harmonizer
from connharm.methods.training import Training

# No weight is raised beyond this multiple of the largest that its edge had in the fit.
HEADROOM = 2


class OffsetHarmonizer(Harmonizer):
    """A harmonizer with one more setting, ``offset``."""

    # The default offset, as a share of a typical weight. With 0, zeros are left out of the fit.
    relative_offset: ClassVar[float]

    def __init__(
        self,
        site: str = "site",
        preserve: Sequence[str] | None = None,
        reference_site: str | None = None,
        fit_on: str | None = None,
        ignore_columns: Sequence[str] = (),
        offset: float | None = None,
    ) -> None:
        super().__init__(site, preserve, reference_site, fit_on, ignore_columns)
        self.offset = offset

    @property
    def limit(self) -> np.ndarray | None:
        """A site that barely sees an edge gets a huge factor, which its few strong weights belie.

        The published forms, with an explicit offset, have no limit.
        """
        if self.offset is not None:
            return None
        return np.where(self.largest_ > 0, HEADROOM * self.largest_, np.inf)

    def _offset_for(self, data: Training) -> float:
        if self.offset is None:
            return self.relative_offset * data.typical_weight
        if not 0 < self.offset < np.inf:
            raise UsageError(f"The offset must be above 0, not {self.offset}. Try the default.")
        return float(self.offset)

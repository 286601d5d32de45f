"""Which counts and ranges may be written, given that a summary of very few people shows each."""

import numpy as np
import pandas as pd

FEWEST_SUMMARISED = 5
# The level that stands for those which are not counted apart.
WITHHELD = "(withheld)"


def with_rare_levels_pooled(people: pd.Series) -> pd.Series:
    """People per level, with the levels of too few of them counted together as `WITHHELD`.

    The next rarest levels join them until they are enough, since the total would show the rest.
    """
    ranked = people.sort_values(kind="stable")
    pooled = (ranked < FEWEST_SUMMARISED) | (ranked.cumsum() - ranked < FEWEST_SUMMARISED)
    if ranked.iloc[0] >= FEWEST_SUMMARISED:
        return people
    return pd.concat(
        [people.drop(ranked.index[pooled]), pd.Series({WITHHELD: ranked[pooled].sum()})]
    )


def without_rare_levels(people: dict[str, float]) -> dict[str, float]:
    """People per level, where those of a level with too few count as of the commonest."""
    counts = {level: round(count, 3) for level, count in sorted(people.items())}
    kept = {level: count for level, count in counts.items() if count >= FEWEST_SUMMARISED}
    if kept:
        kept[max(kept, key=kept.__getitem__)] += sum(
            counts[level] for level in counts.keys() - kept
        )
    return kept


def summary_of_numbers(values: pd.Series) -> dict[str, float]:
    """The mean and SD, if there are enough values, and round numbers that enclose the values."""
    if len(values) < FEWEST_SUMMARISED:
        return {}
    spread, low, high = values.std(), values.min(), values.max()
    if low < high:
        # The lowest and the highest value are each one person's own.
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(spread / 2))
        step = steps[np.searchsorted(steps[:-1], spread / 2)]
        low, high = (
            float(f"{n * step:.12g}") for n in (np.floor(low / step), np.ceil(high / step))
        )
    return {"mean": values.mean(), "sd": spread, "min": low, "max": high}

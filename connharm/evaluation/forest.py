"""A random forest that tells sites apart.

An evaluation grows dozens of forests, and with scikit-learn's a whole group run takes twice as
long. This one splits on quantile bins, with absent edges in a bin of their own, and sends the test
scans down each tree as it grows, so that no tree is stored.
"""

import numpy as np

from connharm.runtime.jit import kernel

TREES = 200
BINS = 12
SMALLEST_LEAF = 3
BAG_SHARE = 0.632


def site_votes(
    train: np.ndarray,
    site: np.ndarray,
    weights: np.ndarray,
    test: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """The forest's vote for each site, (test scans, sites), with every site equally likely.

    Parameters
    ----------
    train, test
        (scans, features).
    site, weights
        Each training scan's site, as a code from 0, and its weight within the site.
    """
    balanced = (weights / np.bincount(site, weights)[site]).astype(np.float32)
    by_site = np.argsort(site, kind="stable").astype(np.uint32)
    lines = np.ascontiguousarray(np.concatenate([train, test]).T, dtype=np.float64)
    bins = _binned(lines, np.sort(lines[:, : len(train)], axis=1))
    tried = max(1, round(len(lines) ** 0.5))
    votes = np.zeros((len(test), site.max() + 1))
    for _ in range(TREES):
        bag = by_site[random.random(len(train)) < BAG_SHARE]
        # Each node of the tree tries a window of this random list of features.
        features = random.integers(len(lines), size=len(lines) + len(bag) + tried)
        starts = random.integers(len(features) - tried, size=2 * len(bag) + 1)
        _grow(bins, site, balanced, bag, features, starts, tried, votes)
    return votes / TREES


@kernel()
def _binned(lines: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Bin 0 holds the lowest training value, usually 0, and the others equal shares of the rest."""
    bins = np.zeros(lines.shape, np.uint8)
    count = ordered.shape[1]
    for feature in range(len(lines)):
        last_lowest = 0
        while last_lowest + 1 < count and ordered[feature, last_lowest + 1] == ordered[feature, 0]:
            last_lowest += 1
        for step in range(BINS - 1):
            cut = ordered[feature, last_lowest + step * (count - last_lowest) // (BINS - 1)]
            for scan in range(lines.shape[1]):
                bins[feature, scan] += np.uint8(lines[feature, scan] > cut)
    return bins


@kernel()
def _grow(
    bins: np.ndarray,
    site: np.ndarray,
    weights: np.ndarray,
    bag: np.ndarray,
    features: np.ndarray,
    starts: np.ndarray,
    tried: int,
    votes: np.ndarray,
) -> None:
    """Grow one tree on the scans in ``bag``, which are sorted by site, and add its votes."""
    sites, known = votes.shape[1], len(site)
    tested = np.arange(known, bins.shape[1]).astype(np.uint32)
    spare, totals = np.empty(bins.shape[1], np.uint32), np.empty(sites)
    pending = [(0, len(bag), 0, len(tested))]
    node = 0
    while pending:
        start, end, test_start, test_end = pending.pop()
        if start == end or test_start == test_end:
            continue
        rows, asked = bag[start:end], tested[test_start:test_end]
        feature, cut = -1, 0
        if len(rows) >= 2 * SMALLEST_LEAF and site[rows[0]] != site[rows[-1]]:
            choices = features[starts[node] : starts[node] + tried]
            feature, cut = _best_split(bins, choices, site, weights, rows)
        node += 1
        if feature >= 0:
            middle = start + _partition(rows, bins[feature], cut, spare)
            test_middle = test_start + _partition(asked, bins[feature], cut, spare)
            pending.append((start, middle, test_start, test_middle))
            pending.append((middle, end, test_middle, test_end))
            continue
        totals[:] = 0
        for row in rows:
            totals[site[row]] += weights[row]
        totals /= totals.sum()
        for row in asked:
            for code in range(sites):
                votes[row - known, code] += totals[code]


@kernel(fastmath=True)
def _best_split(
    bins: np.ndarray, choices: np.ndarray, site: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> tuple[int, int]:
    """The feature and the last bin of the left side that leave the least Gini impurity.

    The inner loops run over the features, so that the CPU works on several at once.
    """
    tried, total = len(choices), np.float32(0)
    sums = np.zeros((6, BINS * tried), np.float32)
    sizes, own, left, left_squares, right_squares, gains = sums
    for position, row in enumerate(rows):
        for choice in range(tried):
            hit = np.uint64(bins[choices[choice], row] * tried + choice)
            own[hit] += weights[row]
            sizes[hit] += 1
        if position + 1 == len(rows) or site[rows[position + 1]] != site[row]:
            _accumulate(own, tried)
            site_total = own[-1]
            total += site_total
            for cell in range(len(own)):
                left[cell] += own[cell]
                left_squares[cell] += own[cell] ** 2
                right_squares[cell] += (site_total - own[cell]) ** 2
                own[cell] = 0
    _accumulate(sizes, tried)
    least = total * np.float32(1e-6)
    for cell in range(len(gains)):
        purity = left_squares[cell] / max(left[cell], least)
        purity += right_squares[cell] / max(total - left[cell], least)
        is_allowed = SMALLEST_LEAF <= sizes[cell] <= len(rows) - SMALLEST_LEAF
        gains[cell] = purity if is_allowed else np.float32(0)
    best = int(gains.argmax())
    return (choices[best % tried], best // tried) if gains[best] > 0 else (-1, 0)


@kernel()
def _accumulate(cells: np.ndarray, tried: int) -> None:
    """Turn (bins × features) of sums per bin into sums up to each bin."""
    for start in range(tried, len(cells), tried):
        earlier, later = cells[start - tried : start], cells[start : start + tried]
        for choice in range(tried):
            later[choice] += earlier[choice]


@kernel()
def _partition(rows: np.ndarray, line: np.ndarray, cut: int, spare: np.ndarray) -> int:
    """Move the rows whose bin is at most ``cut`` to the front, in order, and count them."""
    count = 0
    for position, row in enumerate(rows):
        rows[count] = spare[position - count] = row
        count += line[row] <= cut
    for position in range(count, len(rows)):
        rows[position] = spare[position - count]
    return count

"""The matrices of failed scans and outliers, each beside a typical one of its site."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
import pandas as pd

from connharm.report.plots.tiles import image, ramp, reach
from connharm.report.sections.items import Item, ScanMatrices, ScanMatrix, region_names
from connharm.results.finished_run import Results
from connharm.results.table import UNHARMONIZED


def flagged_matrices(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    if not results.has("scans"):
        return
    kind, pooled = results.kind, int(rows["pooled"].iloc[0])
    regions = [
        first + f" (+{len(others)})" * bool(others)
        for first, *others in batched(region_names(results), pooled, strict=False)
    ]
    cells, scans = rows.groupby("scan_id"), results.tables["scans"]
    scans = scans[(scans["method"] == UNHARMONIZED) & scans["scan_id"].isin(cells.groups)]
    worst = scans.sort_values(["failed", "outlier_z"], ascending=False).to_dict("records")
    pictures = [_scan(results, row, cells.get_group(row["scan_id"]), len(regions)) for row in worst]
    blank = "Grey is a missing value" if kind.is_signed else "White is no edge"
    caption = (
        f"Each is shown before {'the mask and ' * results.has_mask}any method, beside the median "
        f"of other scans of its site, on one {'log ' * kind.is_amount}scale. {blank}. A stripe "
        "points to a region that was missed, and another shade all over to the scan as a whole. "
        "Hover over a matrix to name the regions."
    )
    if pooled > 1:
        caption += f" Each cell is the mean over {pooled} × {pooled} regions."
    title, topics = "What the flagged scans look like", ["failed scans", "outliers"]
    yield ScanMatrices(title, caption, pictures, regions, ramp(kind), topics)


def _scan(results: Results, scan: dict, cells: pd.DataFrame, size: int) -> ScanMatrix:
    matrices = {}
    for caption, column in (("This scan", "weight"), ("Typical of its site", "typical")):
        if cells[column].notna().any() or column == "weight":
            matrix = matrices[caption] = np.zeros((size, size))
            matrix[cells["row"], cells["column"]] = cells[column]
            matrix[cells["column"], cells["row"]] = cells[column]
    low, high = reach(results.kind, list(matrices.values()))
    images = {name: image(results.kind, matrix, low, high) for name, matrix in matrices.items()}
    fault = (
        "looks failed" if scan["failed"] else f"unusual in {results.words.trait(scan['outlier'])}"
    )
    return ScanMatrix(scan["scan_id"], f"{fault}, at {scan['site']}", images, low, high)

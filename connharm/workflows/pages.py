"""Writing the light page that shows each session's scans after a participant run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from connharm.bids.derivatives import page_path, scan_folder, source_uris
from connharm.cohort import to_matrices
from connharm.report.participant import ScanView, render_participant
from connharm.runtime.blocks import EdgeArray, spans
from connharm.runtime.files import write_if_changed
from connharm.runtime.parallel import map_tasks
from connharm.version import __version__
from connharm.workflows.loading import Loaded
from connharm.workflows.options import flag

PAGES_PER_TASK = 32
# The fields of a ScanView, with each matrix still as one row of its array.
Fields = dict[str, Any]
MATRICES = ("before", "after", "harmonized")


def write_pages(
    output: Path, atlases: Sequence[Loaded], harmonized: tuple[str, EdgeArray] | None
) -> None:
    """``harmonized`` is the method and its edges, if a model was applied."""
    method, edges = harmonized or (None, None)
    pages: dict[Path, list[Fields]] = defaultdict(list)
    for loaded in atlases:
        selection, labels = loaded.inputs.selection, tuple(loaded.cohort.nodes["label"])
        arrays = dict(zip(MATRICES, (loaded.raw, loaded.cohort.edges, edges), strict=True))
        for row, (scan, divisor) in enumerate(zip(loaded.scans, loaded.divisors, strict=True)):
            pages[page_path(output, scan_folder(output, scan))].append(
                {
                    "name": f"{scan.name}_atlas-{selection.atlas}_meas-{selection.measure}",
                    "source": source_uris(scan)[0],
                    "labels": labels,
                    "method": method,
                    "divisor": divisor,
                    **{key: a if a is None else a[row : row + 1] for key, a in arrays.items()},
                }
            )
    settings = {flag(name): str(v) for name, v in atlases[0].inputs.settings.portable.items()}
    work = list(pages.items())
    for _ in map_tasks(
        partial(_write_pages, settings | {"connharm": __version__}),
        [work[span] for span in spans(len(work), 1, PAGES_PER_TASK)],
        python_bound=True,
        label="Writing the participant pages",
    ):
        pass


def _write_pages(settings: Mapping[str, str], pages: Sequence[tuple[Path, list[Fields]]]) -> None:
    for path, scans in pages:
        views = [ScanView(**fields | _matrices(fields)) for fields in scans]
        write_if_changed(path, render_participant(path.stem, views, settings).encode())


def _matrices(fields: Fields) -> Fields:
    present = [key for key in MATRICES if fields[key] is not None]
    return {key: to_matrices(np.asarray(fields[key])[0]) for key in present}

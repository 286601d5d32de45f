"""Finding all that a run would read of a DataLad dataset and that has not been fetched."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from connharm.bids.datasets import enclosing_datasets, input_folders, is_own_output, source_labels
from connharm.bids.entities import comparable, entities_in
from connharm.bids.producers import FileName, could_be_matrix, recognise
from connharm.bids.scans import Query
from connharm.formats.access import lacks_content

# Tables of people and of nodes, the sidecars that name a scanner, and SIFT2's coefficients.
_SMALL_INPUT = re.compile(
    r"(^|/)phenotype/[^/]+\.(tsv|json)$|(^|[/_])(participants|sessions)\.(tsv|json)$"
    r"|(^|[/_])(dataset_description|dwi|bold)\.json$|(^|[/_.-])mu\.txt$"
    r"|_dseg\.tsv$|_lookup\.(txt|csv|tsv)$|(^|/)lut_[^/]+\.csv$"
)
_INTERFACE = re.compile(r"gmwmi[^/]*\.nii(\.gz)?$", re.IGNORECASE)
_NOT_INPUTS = ("code", "logs", "sourcedata", "stimuli")


def unfetched_inputs(query: Query, with_interfaces: bool) -> Iterator[Path]:
    """These go by their names, since the files that would narrow the choice may be among them."""
    folders = input_folders(query)
    people = source_labels(query.participants, {folder.pool for folder in folders})
    roots = [folder.path for folder in folders]
    around = {query.bids_dir, *(raw for root in roots for raw in enclosing_datasets(root))}
    for root in {*roots, *around}:
        skipped = _NOT_INPUTS if root in roots else (*_NOT_INPUTS, "derivatives")
        for path in _files(root, skipped, people):
            name = path.relative_to(root).as_posix()
            is_wanted = _SMALL_INPUT.search(name) or (with_interfaces and _INTERFACE.search(name))
            if (is_wanted or _is_connectome(name, query)) and lacks_content(path):
                yield path


def _files(root: Path, skipped: tuple[str, ...], people: set[str]) -> Iterator[Path]:
    def is_searched(folder: Path) -> bool:
        if folder.name.startswith("sub-"):
            return not people or folder.name.removeprefix("sub-") in people
        return not (folder.name[0] == "." or folder.name in skipped or is_own_output(folder))

    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if is_searched(Path(parent, name))]
        yield from (Path(parent, name) for name in names)


def _is_connectome(path: str, query: Query) -> bool:
    *folders, name = path.split("/")
    named = FileName(name, tuple(folders), entities_in(path))
    if not could_be_matrix(name) or not (kind := recognise(named)):
        return False
    atlases = {comparable(atlas) for request in query.atlases for atlas in request.split("=")}
    return not (atlases and kind.atlas) or bool({"all", comparable(kind.atlas or "")} & atlases)

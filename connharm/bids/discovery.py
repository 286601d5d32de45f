"""Finding the connectome files, in datasets or in a table, and their matrices and node tables."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from connharm.bids.datasets import (
    absolute,
    enclosing_datasets,
    entries,
    find_datasets,
    is_own_output,
    output_labels,
    source_labels,
)
from connharm.bids.entities import DWI, comparable, entities_in, legal_label, without_prefix
from connharm.bids.listed_files import LISTED, listed_files
from connharm.bids.measures import UNNAMED_MEASURE, Producer, measure_in
from connharm.bids.participant_tables import (
    read_people_sheet,
)
from connharm.bids.producers import (
    FileName,
    could_be_matrix,
    recognise,
)
from connharm.bids.scans import ConnectomeFile, Dataset, Query
from connharm.errors import (
    ConnharmError,
    DataError,
    NothingSelectedError,
    choices,
    itemized,
    quoted,
)
from connharm.formats.access import ALL_SCANS, lacks_content
from connharm.formats.connectome import Content, MatrixSource
from connharm.formats.datalad import install_command
from connharm.formats.mat import DSI_ENDINGS
from connharm.formats.nodes import read_nodes
from connharm.formats.registry import CONTAINERS, READERS, list_contents

logger = logging.getLogger(__name__)

UNNAMED_ATLAS = "unknown"

# Other data's matrices lie in the first of these, and FreeSurfer's many files in the last.
_OTHER_DATA = {
    *("connectomes_f", "eeg", "meg", "ieeg", "nirs", "pet", "perf", "mpc", "dist"),
    *("anat", "fmap", "figures", "log", "logs", "qa", "QC", "xfm", "maps", "parc"),
    *("label", "mri", "scripts", "stats", "surf", "tmp", "touch", "trash"),
}
_DEEPEST = 4
_PERSON_OF_FOLDER = re.compile(r"sub-(.+?)(?=_[a-z]+-|$)")
_PERSON_OF_FILE = re.compile(r"sub-([^_.]+)")

_SAMPLED_FILES = 3
_SAMPLED_PEOPLE = 10
_EXTENSION = re.compile(r"\.(connectivity\.|connectogram\.|dense\.)?\w+$")
_PREFERENCE = {name: rank for rank, name in enumerate(READERS)}

_SELF_LABELLED = ("mat", "graphml", "connectogram")
_NODE_TABLES_AT_THE_TOP = (
    *("atlas-{}_dseg.tsv", "seg-{}_dseg.tsv", "desc-{}_dseg.tsv"),
    *("desc-{}_lookup.txt", "desc-{}_lookup.csv", "desc-{}_lookup.tsv"),
)
_ATLAS_FOLDERS = ("atlases", "sourcedata/atlases")


@dataclass(frozen=True, eq=False)
class Series:
    """One atlas and measure, stored alike in some files of one dataset."""

    dataset: Dataset
    atlas: str
    measure: str
    key: str | None
    files: list[ConnectomeFile]

    def source(self, file: ConnectomeFile) -> MatrixSource:
        return MatrixSource(Path(file.path), file.kind.format, self.key, file.stacked)


def find_files(query: Query) -> list[ConnectomeFile]:
    """The requested people's files, and those of their namesakes in other datasets."""
    if query.stack is not None:
        return query.stack.files(query.measure)
    datasets = find_datasets(query)
    sheet = read_people_sheet(query.covariates) if query.covariates else None
    listed = listed_files(sheet, query.bids_dir, by_name=True) if sheet else []
    if listed and not query.derivatives:
        datasets = {}
    pools = {dataset.pool for dataset in datasets} | {file.dataset.pool for file in listed[:1]}
    people = source_labels(query.participants, pools) if query.participants else None
    files = _files_in_datasets(datasets, people) + listed
    if not files and sheet:
        files = listed_files(sheet, query.bids_dir, by_name=False)
    if people and _absent_people(query, files):
        files += _files_by_legal_label(query, datasets, people, files)
    if not files:
        raise _nothing_found(query)
    return files


def others_are_structural(query: Query) -> bool:
    """Whether the first few people of any dataset have structural connectomes."""
    for dataset in find_datasets(query):
        for person, entry in islice(_people_in(dataset), _SAMPLED_PEOPLE):
            with suppress(ConnharmError):  # Their faults are for their own jobs to report.
                files = _files_at(entry, dataset, person, (), {}, is_top=True)
                if any(file.kind.datatype == DWI for file in files):
                    return True
    return False


def _files_in_datasets(
    datasets: dict[Dataset, bool], people: set[str] | None
) -> list[ConnectomeFile]:
    files: list[ConnectomeFile] = []
    for dataset, is_nested in datasets.items():
        if people is not None and is_nested:
            files += (file for person in people for file in _files_of_one(dataset, person))
        else:
            files += _files_of_many(dataset, people)
    return files


def _people_in(dataset: Dataset) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """List the dataset's top level: each person's label, with a folder or a file of theirs."""
    for entry in entries(dataset.root):
        if match := (_PERSON_OF_FOLDER if entry.is_dir() else _PERSON_OF_FILE).match(entry.name):
            yield match[1], entry


def _files_of_many(dataset: Dataset, people: Collection[str] | None) -> Iterator[ConnectomeFile]:
    """The files of these people, or of all, from a listing of the dataset's top level."""
    for person, entry in _people_in(dataset):
        if people is None or person in people:
            inherited = entities_in(entry.name) if entry.is_dir() else {}
            yield from _files_at(entry, dataset, person, (), inherited, is_top=True)


def _files_of_one(dataset: Dataset, person: str) -> Iterator[ConnectomeFile]:
    """The files in one person's folder, found without a look at anyone else."""
    folder = dataset.root / f"sub-{person}"
    if folder.parent == dataset.root and folder.is_dir():
        for entry in entries(folder):
            yield from _files_at(entry, dataset, person, (), {})


def _files_at(
    entry: os.DirEntry[str],
    dataset: Dataset,
    person: str,
    folders: tuple[str, ...],
    inherited: dict[str, str],
    is_top: bool = False,
) -> Iterator[ConnectomeFile]:
    name = entry.name
    if could_be_matrix(name):
        entities = inherited | entities_in(name)
        if kind := recognise(FileName(name, folders, entities)):
            _check_place(entry.path, name, person, inherited, entities)
            yield ConnectomeFile(entry.path, dataset, person, entities | {"sub": person}, kind)
    elif name not in _OTHER_DATA and len(folders) < _DEEPEST and entry.is_dir():
        if not is_top:
            folders = (*folders, name)
            inherited = inherited | entities_in(name) if "-" in name else inherited
        for child in entries(entry.path):
            yield from _files_at(child, dataset, person, folders, inherited)


def _check_place(
    path: str, name: str, person: str, inherited: dict[str, str], entities: dict[str, str]
) -> None:
    is_theirs = not name.startswith("sub-") or name.startswith((f"sub-{person}_", f"sub-{person}."))
    if not is_theirs or inherited.get("ses", entities.get("ses")) != entities.get("ses"):
        raise DataError(
            f"{path} is named for another person or session than its folder is. Move or rename it."
        )


def _absent_people(query: Query, files: list[ConnectomeFile]) -> list[str]:
    labels = output_labels(file.pooled_person for file in files)
    found = {person for _, person in labels} | set(labels.values())
    return sorted({without_prefix(label, "sub") for label in query.participants} - found)


def _files_by_legal_label(
    query: Query, datasets: dict[Dataset, bool], people: set[str], files: list[ConnectomeFile]
) -> list[ConnectomeFile]:
    """A label may be the legal form of a folder's name, which only a listing can tell."""
    known = {person for dataset in datasets for person, _ in _people_in(dataset)}
    more = _files_in_datasets(
        datasets, {person for person in known - people if legal_label(person) in people}
    )
    known |= {file.person for file in files}
    if known and (absent := _absent_people(query, files + more)):
        raise unmatched_labels("participant_label", absent, known)
    return more


def note_empty_folders(files: Sequence[ConnectomeFile]) -> None:
    """Warn of people whose folder has no connectome, as when the producer failed on them."""
    found = {file.pooled_person for file in files}
    in_use = {file.dataset.name: file.dataset for file in files if file.dataset.pool != LISTED}
    for dataset in in_use.values():
        people = {person for person, _ in _people_in(dataset)}
        if lacking := sorted(f"sub-{p}" for p in people if (dataset.pool, p) not in found):
            logger.warning("%s has no connectome for %s.", dataset.root, quoted(lacking))


def _nothing_found(query: Query) -> NothingSelectedError:
    bids_dir = absolute(query.bids_dir)
    if not query.derivatives and is_own_output(bids_dir):
        return NothingSelectedError(
            f"{bids_dir} is connharm's own output. Give the dataset that it was made from as "
            "`bids_dir`, or name this one with `derivatives` to read it all the same."
        )
    return NothingSelectedError(
        f"No connectome was found in {', '.join(query.derivatives) or bids_dir}. "
        "connharm looks in sub-*/ folders for names such as *_connectivity.mat, *_connectome.csv "
        "and *_relmat.tsv. For other files, give `covariates` a table with their paths in a "
        f"column 'connectome'. {ALL_SCANS} In a DataLad dataset, install the subdatasets: "
        f"{install_command(bids_dir)}"
    )


def unmatched_labels(
    parameter: str, absent: Sequence[str], known: Collection[str]
) -> NothingSelectedError:
    """The error for requested labels that have no connectome."""
    options = sorted(set(known).difference(absent))
    lines = [f"{label!r}. {choices(label, options)}" for label in absent[:5]]
    lines += [repr(label) for label in absent[5:]]
    return NothingSelectedError(itemized(f"No connectome was found for this `{parameter}`:", lines))


def find_series(files: Iterable[ConnectomeFile], open_all: bool) -> list[Series]:
    """Take files that are named alike to hold the same matrices.

    A file that lacks one of them stays in its series, and is reported when it is read.

    Parameters
    ----------
    open_all
        Look inside every file that can hold several matrices, rather than a sample.
    """
    alike: dict[tuple, list[ConnectomeFile]] = defaultdict(list)
    for file in _in_one_format(files):
        # Listed files may come from any producer, whatever their names.
        is_unknown = file.kind.format in CONTAINERS and file.dataset.pool == LISTED
        alike[file.dataset.name, file.kind, is_unknown and file.path].append(file)
    series = []
    for group in alike.values():
        dataset, kind = group[0].dataset, group[0].kind
        contents = _contents(group, open_all)
        for key, measure, atlas in contents:
            if key and key.endswith(DSI_ENDINGS) and dataset.pool != LISTED:
                atlas = kind.measure  # A file of all metrics names none, so that is its atlas.
            elif len(contents) == 1 and kind.measure:
                measure = kind.measure
            atlas_label = legal_label(atlas or kind.atlas or "") or UNNAMED_ATLAS
            measure_label = legal_label(measure or "") or UNNAMED_MEASURE
            series.append(Series(dataset, atlas_label, measure_label, key, group))
    return series


def _in_one_format(files: Iterable[ConnectomeFile]) -> list[ConnectomeFile]:
    """Keep one of the copies that some producers write in several formats."""
    best: dict[int | str, ConnectomeFile] = {}
    for position, file in enumerate(files):
        stem = position if file.dataset.pool == LISTED else _EXTENSION.sub("", file.path)
        kept = best.setdefault(stem, file)
        if kept is not file and _rank(file) < _rank(kept):
            best[stem] = file
    # DSI Studio's file of all metrics may have a connectogram of each beside it.
    chosen = (
        file
        for stem, file in best.items()
        if file.kind.format != "connectogram" or str(stem).rpartition(".")[0] not in best
    )
    return sorted(chosen, key=lambda file: file.path)


def _rank(file: ConnectomeFile) -> tuple[bool, bool, int, str]:
    """A fresh DataLad clone may hold only the text copy."""
    format = file.kind.format
    return format == "pickle", lacks_content(Path(file.path)), _PREFERENCE[format], file.path


def _contents(files: list[ConnectomeFile], open_all: bool) -> list[Content]:
    format = files[0].kind.format
    if format not in CONTAINERS:
        return [Content(None)]
    step = 1 if open_all else -(-len(files) // _SAMPLED_FILES)
    found: dict[tuple, Content] = {}
    first_error = None
    for start in range(0, len(files), step):
        for file in files[start : start + step]:
            try:
                contents = list(map(_vouched, list_contents(Path(file.path), format)))
            except ConnharmError as error:  # It comes up again when the scan is read.
                first_error = first_error or error
                continue
            found = {(content.atlas, content.measure): content for content in contents} | found
            break
    if first_error and not found:
        if files[0].dataset.pool != LISTED:
            raise first_error
        return [Content(None)]
    return list(found.values())


def _vouched(content: Content) -> Content:
    """A file's only variable may have any name, so only a telling one counts as its measure."""
    is_telling = content.key is not None or measure_in(content.measure or "")
    return content if is_telling else content._replace(measure=None)


def find_nodes(series: list[Series]) -> pd.DataFrame | None:
    """The dseg.tsv or lookup table of the datasets that have one, if they agree."""
    tables: dict[tuple[str, ...], tuple[Path, pd.DataFrame]] = {}
    relied_on = False
    for item in {(item.dataset, item.atlas): item for item in series}.values():
        if path := next(_node_tables(item), None):
            nodes = read_nodes(path)
            tables.setdefault(tuple(nodes["label"]), (path, nodes))
            relied_on = relied_on or item.files[0].kind.format not in _SELF_LABELLED
    if len(tables) > 1 and relied_on:
        raise DataError(
            itemized(
                "The datasets' node tables differ, so their matrices may not line up:",
                [f"{path} ({len(nodes)} nodes)" for path, nodes in tables.values()],
                "If they list the same regions in the same order, make the labels equal.",
            )
        )
    return next(iter(tables.values()))[1] if len(tables) == 1 else None


def _node_tables(series: Series) -> Iterator[Path]:
    """A dataset's top level is not listed, since it holds every person."""
    root = series.dataset.root
    for folder in (root, *enclosing_datasets(root)):
        named = (folder / pattern.format(series.atlas) for pattern in _NODE_TABLES_AT_THE_TOP)
        yield from (path for path in named if path.is_file() or path.is_symlink())
        for name in _ATLAS_FOLDERS:
            yield from _of_atlas(series.atlas, (folder / name).glob("*/*_dseg.tsv"))
    kind, beside = series.files[0].kind, Path(series.files[0].path).parent
    if beside != root:
        yield from _of_atlas(series.atlas, beside.glob("[!.]*_dseg.tsv"))
    if kind.producer == Producer.CONNECTOME_MAPPER and kind.format not in _SELF_LABELLED:
        for file in series.files:
            anat = Path(file.path).parent.parent / "anat"
            yield from _of_atlas(series.atlas, anat.glob("[!.]*_dseg.tsv"))
    if kind.producer == Producer.MICAPIPE:
        name = f"lut_{series.files[0].entities.get('atlas')}_mics.csv"
        yield from filter(os.path.lexists, (f / name for f in (root, *enclosing_datasets(root))))


def _of_atlas(atlas: str, paths: Iterator[Path]) -> Iterator[Path]:
    for path in sorted(paths):
        name = FileName(path.name, (), entities_in(path.name))
        spellings = filter(None, [name.atlas(), name.atlas("label", "res")])
        if comparable(atlas) in map(comparable, spellings):
            yield path

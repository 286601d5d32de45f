"""Choosing the people, atlases and measure that a run asks for, and making their scans."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from connharm.bids.datasets import absolute, find_datasets, is_own_output
from connharm.bids.discovery import (
    UNNAMED_ATLAS,
    File,
    Series,
    files_of,
    find_files,
    find_nodes,
    find_series,
    listed_files,
    people_in,
)
from connharm.bids.entities import comparable, legal_label, scan_entities, without_prefix
from connharm.bids.filters import read_filter
from connharm.bids.participant_tables import read_people_sheet
from connharm.bids.producers import counts_for, is_length, is_property, lengths_for
from connharm.bids.scans import Dataset, Entities, Query, Scan, Selection, scan_name
from connharm.errors import (
    DataError,
    MissingInputError,
    NothingSelectedError,
    UsageError,
    choices,
    itemized,
    quoted,
)
from connharm.formats.connectome import MatrixSource


class Choice(NamedTuple):
    """The label that the output gets, and the series that go under it."""

    label: str
    series: list[Series]


def choose_atlases(series: list[Series], requests: Sequence[str]) -> list[Choice]:
    """The requested atlases, or the only one."""
    offered = _distinct(item.atlas for item in series)
    if "all" in requests:
        requests = offered
    elif offered == [UNNAMED_ATLAS] and len(requests) == 1 and legal_label(requests[0]):
        return [Choice(legal_label(requests[0].partition("=")[0]), series)]
    elif not requests and len(offered) > 1:
        raise _open_choice("atlas", series, lambda item: item.atlas, ", several, or all")
    chosen = [
        _match("atlas", name, series, lambda item: item.atlas) for name in requests or offered
    ]
    return list({comparable(choice.label): choice for choice in chosen}.values())


def choose_measure(series: list[Series], request: str | None) -> Choice:
    """The requested measure, or the only one apart from the lengths that go with it."""
    offered = _distinct(item.measure for item in series)
    offered = [name for name in offered if not is_length(name)] or offered
    if not request and len(offered) > 1:
        raise _open_choice("measure", series, lambda item: item.measure, "")
    return _match("measure", request or offered[0], series, lambda item: item.measure)


def offers(series: list[Series], name_of: Callable[[Series], str]) -> list[str]:
    """A line on what each dataset has."""
    names: dict[str, set[str]] = {}
    for item in series:
        names.setdefault(item.dataset.name, set()).add(name_of(item))
    return [f"{dataset}: {quoted(sorted(found), most=40)}" for dataset, found in names.items()]


def _distinct(names: Iterable[str]) -> list[str]:
    return sorted({comparable(name): name for name in sorted(set(names), reverse=True)}.values())


def _match(
    option: str, request: str, series: list[Series], name_of: Callable[[Series], str]
) -> Choice:
    names = request.split("=")
    wanted = {comparable(name) for name in names}
    matching = [item for item in series if comparable(name_of(item)) in wanted]
    if not matching:
        known = _distinct(map(name_of, series))
        raise NothingSelectedError(
            f"No connectome has the {option} {request!r}. {choices(legal_label(request), known)}"
        )
    is_renamed = len(names) > 1 and legal_label(names[0])
    return Choice(legal_label(names[0]) if is_renamed else min(map(name_of, matching)), matching)


def _open_choice(
    option: str, series: list[Series], name_of: Callable[[Series], str], more: str
) -> UsageError:
    lines = offers(series, name_of)
    remedy = f"Choose one{more} with --{option}."
    if len(lines) > 1:
        remedy += f" Where datasets have different names for one {option}, give --{option} A=B."
    return UsageError(itemized(f"The connectomes differ in their {option}:", lines, remedy))


logger = logging.getLogger(__name__)

# The output label of each person, by pool and by label in the dataset.
Labels = Mapping[tuple[str, str], str]


def output_labels(files: Iterable[File]) -> Labels:
    """Give each person a legal label, led by their pool's if another pool has the same one."""
    people = {(file.dataset.pool, file.person): legal_label(file.person) for file in files}
    pools = defaultdict(set)
    for (pool, _), label in people.items():
        pools[label].add(pool)
    labels = {
        person: person[0] + label if len(pools[label]) > 1 else label
        for person, label in people.items()
    }
    _check_distinct(labels)
    return labels


def note_renamed(labels: Labels) -> None:
    """Log whose label gained a dataset's name."""
    if shared := {person for (_, person), label in labels.items() if label != legal_label(person)}:
        logger.info(
            "Several datasets have %s. They are taken for different people, whose labels gain "
            "the dataset's name.",
            quoted(f"sub-{person}" for person in sorted(shared)),
        )


def note_empty_folders(datasets: Iterable[Dataset], files: Sequence[File]) -> None:
    """Warn of people whose folder has no connectome, as when the producer failed on them."""
    found = {(file.dataset.pool, file.person) for file in files}
    in_use = {file.dataset.name for file in files}
    for dataset in (dataset for dataset in datasets if dataset.name in in_use):
        people = {person for person, _ in people_in(dataset)}
        if lacking := sorted(f"sub-{p}" for p in people if (dataset.pool, p) not in found):
            logger.warning("%s has no connectome for %s.", dataset.root, quoted(lacking))


def source_labels(requested: Iterable[str], pools: Collection[str]) -> set[str]:
    """The labels that the requested people may have in their datasets."""
    labels = {without_prefix(label, "sub") for label in requested}
    prefixes = pools if len(pools) > 1 else ()
    return labels | {label.removeprefix(pool) for label in labels for pool in prefixes} - {""}


def keep_people(files: list[File], labels: Labels, requested: Sequence[str]) -> list[File]:
    """The files of the people named by their label in the dataset or in the output."""
    wanted = {without_prefix(label, "sub") for label in requested}
    return [
        file
        for file in files
        if file.person in wanted or labels[file.dataset.pool, file.person] in wanted
    ]


def keep_sessions(files: list[File], requested: Sequence[str]) -> list[File]:
    """The files of these sessions, each of which must exist."""
    wanted = {legal_label(without_prefix(label, "ses")) for label in requested}
    sessions = [legal_label(file.entities.get("ses", "")) for file in files]
    if absent := sorted(wanted.difference(sessions)):
        raise unmatched("--session-id", absent, set(sessions) - {""})
    return [file for file, session in zip(files, sessions, strict=True) if session in wanted]


def unmatched(option: str, absent: Sequence[str], known: Collection[str]) -> NothingSelectedError:
    """The error for requested labels that have no connectome."""
    options = sorted(set(known).difference(absent))
    lines = [f"{label!r}. {choices(label, options)}" for label in absent[:5]]
    lines += [repr(label) for label in absent[5:]]
    return NothingSelectedError(itemized(f"No connectome was found for this {option}:", lines))


def _check_distinct(labels: Labels) -> None:
    owners = defaultdict(list)
    for (pool, person), label in labels.items():
        owners[label].append(f"{person!r} of {pool}")
    problems = [
        f"{' and '.join(sorted(people))} would be sub-{label}"
        for label, people in sorted(owners.items())
        if len(people) > 1 or not label
    ]
    if problems:
        remedy = "Use letters and digits in labels, or give the datasets other names with -d."
        raise DataError(itemized("These people get no label of their own:", problems, remedy))


Identity = tuple[str, str | None, Entities]
Matrices = dict[Identity, list[tuple[Series, File]]]


def select(atlas: Choice, measure: str | None, labels: Labels, found: list[Series]) -> Selection:
    """Choose the measure, and pair each scan's matrices.

    Parameters
    ----------
    found
        The series of all atlases, by which scans and datasets that drop out are noticed.
    """
    chosen = choose_measure(atlas.series, measure)
    _check_every_pool_takes_part(atlas, chosen, found)
    weights = _by_scan(chosen.series, labels)
    _check_single(weights)
    _note_left_out(atlas.label, chosen, found, weights, labels)
    offered = {item.measure for item in atlas.series}
    name = chosen.series[0].measure
    needs_counts = is_property(chosen.label) or any(is_property(s.measure) for s in chosen.series)
    amounts = counts_for(name, offered - {item.measure for item in chosen.series})
    counts = _by_scan(_ranked(atlas.series, amounts if needs_counts else []), labels)
    lengths = _by_scan(_ranked(atlas.series, lengths_for(name, offered)), labels)
    scans = [
        Scan(
            participant=scan[0],
            source_participant=file.person,
            session=scan[1],
            entities=scan[2],
            dataset=file.dataset,
            weights=series.source(file),
            counts=_beside(file, counts.get(scan, [])),
            lengths=_beside(file, lengths.get(scan, [])),
        )
        for scan, [(series, file)] in weights.items()
    ]
    scans.sort(key=lambda scan: scan.name)
    if needs_counts:
        _check_counts(chosen.label, scans)
    return Selection(
        atlas.label, chosen.label, needs_counts, tuple(scans), find_nodes(chosen.series)
    )


def _identity(file: File, labels: Labels) -> Identity:
    session = legal_label(file.entities.get("ses", "")) or None
    return labels[file.dataset.pool, file.person], session, scan_entities(file.entities)


def _by_scan(series: Iterable[Series], labels: Labels) -> Matrices:
    matrices: Matrices = {}
    for item in series:
        for file in item.files:
            matrices.setdefault(_identity(file, labels), []).append((item, file))
    return matrices


def _ranked(series: list[Series], measures: list[str]) -> list[Series]:
    return [item for measure in measures for item in series if item.measure == measure]


def _beside(weights: File, options: list[tuple[Series, File]]) -> MatrixSource | None:
    """The best option from the same dataset, preferring one from the same tractogram."""
    own = [option for option in options if option[1].dataset is weights.dataset]
    if not own:
        return None
    version = weights.entities.get("desc")
    series, file = min(own, key=lambda option: option[1].entities.get("desc") != version)
    return series.source(file)


def _check_every_pool_takes_part(atlas: Choice, measure: Choice, found: list[Series]) -> None:
    for option, choice, among in (("atlas", atlas, found), ("measure", measure, atlas.series)):
        pools = {item.dataset.pool for item in choice.series}
        if lacking := [item for item in among if item.dataset.pool not in pools]:
            name_of = (lambda s: s.atlas) if option == "atlas" else (lambda s: s.measure)
            raise UsageError(
                itemized(
                    f"These pooled datasets lack the {option} {choice.label!r}, and have:",
                    offers(lacking, name_of),
                    f"If one of those is the same {option} by another name, say so with "
                    f"--{option} {choice.label}={name_of(lacking[0])}. Otherwise leave them out.",
                )
            )


def _check_single(weights: Matrices) -> None:
    problems = [
        f"{scan_name(*scan)}: {', '.join(_describe(*option) for option in options)}"
        for scan, options in weights.items()
        if len(options) > 1
    ]
    if problems:
        raise UsageError(
            itemized(
                "These scans have several connectomes of the same atlas and measure:",
                sorted(problems),
                "Choose a dataset with -d PATH, or files with --bids-filter-file. If the datasets "
                "hold different people, pool them with -d NAME=PATH. In a table of files, tell "
                "the rows apart with a column 'session_id' or 'run'.",
                most=10,
            )
        )


def _describe(series: Series, file: File) -> str:
    return f"{file.path} ({series.key!r})" if series.key else file.path


def _note_left_out(
    atlas: str, measure: Choice, found: list[Series], weights: Matrices, labels: Labels
) -> None:
    chosen = {id(item.files) for item in measure.series}
    others = {id(item.files): item for item in found if id(item.files) not in chosen}
    if left_out := _by_scan(others.values(), labels).keys() - weights.keys():
        logger.warning(
            "Left out, since their connectomes are not of atlas %s and measure %s: %s.",
            atlas,
            measure.label,
            quoted(sorted(scan_name(*scan) for scan in left_out)),
        )


def _check_counts(measure: str, scans: list[Scan]) -> None:
    if lacking := [str(scan.weights.path) for scan in scans if scan.counts is None]:
        raise MissingInputError(
            itemized(
                f"{measure!r} is a property of streamlines, so it takes its thresholds and edge "
                "mask from their counts. No count matrix lies beside:",
                lacking,
                "Add the count matrices; in a table of files, list them in a column 'counts'.",
                most=10,
            )
        )


def find_scans(query: Query) -> list[Selection]:
    """Find the connectomes of each requested atlas.

    With `Query.participants`, no other person's folder is listed.

    Raises
    ------
    NothingSelectedError
        There are no connectomes, or none for a requested label.
    UsageError
        An atlas, a measure or a dataset must be chosen.
    """
    files = _find_files(query)
    labels = output_labels(files)
    note_renamed(labels)
    if query.participants:
        files = keep_people(files, labels, query.participants)
    if query.sessions:
        files = keep_sessions(files, query.sessions)
    if query.filter_file:
        wanted = read_filter(query.filter_file)
        files = [file for file in files if wanted.accepts(file.entities)]
        if not files:
            raise NothingSelectedError(f"No connectome passes {query.filter_file}. Loosen it.")
        query = replace(
            query,
            atlases=query.atlases or wanted.named("atlas"),
            measure=query.measure or next(iter(wanted.named("meas")), None),
        )
    try:
        return _selections(query, files, labels, open_all="all" in query.atlases)
    except NothingSelectedError:  # Only files outside the sample may have it.
        return _selections(query, files, labels, open_all=True)


def _selections(query: Query, files: list[File], labels: Labels, open_all: bool) -> list[Selection]:
    series = find_series(files, open_all)
    atlases = choose_atlases(series, query.atlases)
    return [select(atlas, query.measure, labels, series) for atlas in atlases]


def _find_files(query: Query) -> list[File]:
    """The requested people's files, and those of their namesakes in other datasets."""
    datasets = find_datasets(query)
    sheet = read_people_sheet(query.covariates) if query.covariates else None
    listed = listed_files(sheet, query.bids_dir, named_so=True) if sheet else []
    if listed and not query.derivatives:
        datasets = {}
    pools = {dataset.pool for dataset in datasets} | {file.dataset.pool for file in listed[:1]}
    people = source_labels(query.participants, pools) if query.participants else None
    files = _walk(datasets, people) + listed
    if not files and sheet:
        files = listed_files(sheet, query.bids_dir, named_so=False)
    if people and _absent(query, files):
        files += _search_harder(query, datasets, people, files)
    if not files:
        raise _nothing_found(query)
    if people is None:
        note_empty_folders(datasets, files)
    return files


def _search_harder(
    query: Query, datasets: dict[Dataset, bool], people: set[str], files: list[File]
) -> list[File]:
    """A label may be the legal form of a folder's name, which only a listing can tell."""
    known = {person for dataset in datasets for person, _ in people_in(dataset)}
    more = _walk(datasets, {person for person in known - people if legal_label(person) in people})
    known |= {file.person for file in files}
    if known and (absent := _absent(query, files + more)):
        raise unmatched("--participant-label", absent, known)
    return more


def _walk(datasets: dict[Dataset, bool], people: set[str] | None) -> list[File]:
    files: list[File] = []
    for dataset, is_nested in datasets.items():
        if people is not None and is_nested:
            files += (file for person in people for file in files_of(dataset, person))
        else:
            files += find_files(dataset, people)
    return files


def _absent(query: Query, files: list[File]) -> list[str]:
    found = {label for (_, person), out in output_labels(files).items() for label in (person, out)}
    return sorted({without_prefix(label, "sub") for label in query.participants} - found)


def _nothing_found(query: Query) -> NothingSelectedError:
    bids_dir = absolute(query.bids_dir)
    if not query.derivatives and is_own_output(bids_dir):
        return NothingSelectedError(
            f"{bids_dir} is connharm's own output. Give the dataset that it was made from as "
            "BIDS_DIR, or name this one with -d to read it all the same."
        )
    return NothingSelectedError(
        f"No structural connectome was found in {', '.join(query.derivatives) or bids_dir}. "
        "connharm looks in sub-*/ folders for names such as *_connectivity.mat, *_connectome.csv "
        "and *_relmat.tsv. For other files, give --covariates a table with their paths in a "
        "column 'connectome'. In a DataLad dataset, install the subdatasets: datalad get -n -r ."
    )

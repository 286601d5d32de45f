"""Choosing the sessions, atlases and measure that a run asks for, and making their scans."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from connharm.bids.datasets import (
    OutputLabels,
    note_renamed,
    output_labels,
)
from connharm.bids.datatypes import (
    check_no_pool_drops_out,
    choose_datatype,
    datatype_of,
    without_joined_runs,
)
from connharm.bids.discovery import (
    UNNAMED_ATLAS,
    Series,
    find_files,
    find_nodes,
    find_series,
    note_empty_folders,
    unmatched_labels,
)
from connharm.bids.entities import (
    FUNC,
    Entities,
    comparable,
    legal_label,
    scan_entities,
    without_prefix,
)
from connharm.bids.filters import read_filter
from connharm.bids.listed_files import LISTED
from connharm.bids.measures import UNNAMED_MEASURE, counts_for, is_length, lengths_for
from connharm.bids.scans import ConnectomeFile, Query, Scan, Selection, scan_name
from connharm.bids.weight_kinds import settle_kind, written_kind
from connharm.errors import (
    NothingSelectedError,
    UsageError,
    choices,
    itemized,
    quoted,
)
from connharm.formats.connectome import MatrixSource
from connharm.weights import AMOUNT, PROPERTY

logger = logging.getLogger(__name__)

# A scan is its person in the output, its session and its other entities.
_ScanKey = tuple[str, str | None, Entities]
_ByScan = dict[_ScanKey, list[tuple[Series, ConnectomeFile]]]
_Field = Literal["atlas", "measure"]


class _Choice(NamedTuple):
    """The label that the output gets, and the series that go under it."""

    label: str
    series: list[Series]


def find_scans(query: Query) -> list[Selection]:
    """Find the connectomes of each requested atlas.

    With `Query.participants`, no other person's folder is listed.

    Raises
    ------
    NothingSelectedError
        There are no connectomes, or none for a requested label.
    UsageError
        An atlas, a measure, a dataset or a kind of weight must be chosen.
    """
    if query.filter_file and not query.measure:
        query = replace(
            query, measure=next(iter(read_filter(query.filter_file).named("meas")), None)
        )
    found = find_files(query)
    datatype = choose_datatype(found, query)
    files = [f for f in found if f.kind.datatype == datatype or f.dataset.pool == LISTED]
    if files:
        check_no_pool_drops_out(found, files)
    others = {legal_label(f.kind.measure or "") for f in found if f.kind.datatype != datatype}
    if datatype == FUNC or not others:
        return _find_among(query, files, datatype)
    hint = f"There are also functional connectomes. To take them, give `measure={min(others)!r}`."
    try:
        selections = _find_among(query, files, datatype)
    except NothingSelectedError as error:
        raise NothingSelectedError(f"{error}\n{hint}") from None
    logger.info("%s", hint)
    return selections


def _find_among(query: Query, files: list[ConnectomeFile], datatype: str) -> list[Selection]:
    labels = output_labels(file.pooled_person for file in files)
    note_renamed(labels)
    if query.participants:
        files = _keep_people(files, labels, query.participants)
    else:
        note_empty_folders(files)
    if query.sessions:
        files = _keep_sessions(files, query.sessions)
    if query.filter_file:
        wanted = read_filter(query.filter_file, datatype)
        files = [file for file in files if wanted.accepts(file.entities)]
        if not files:
            raise NothingSelectedError(f"No connectome passes {query.filter_file}. Loosen it.")
        query = replace(
            query,
            atlases=query.atlases or wanted.named("atlas"),
            measure=query.measure or next(iter(wanted.named("meas")), None),
        )
    if datatype == FUNC:
        files = without_joined_runs(files)
    try:
        return _selections(query, files, labels, open_all="all" in query.atlases)
    except NothingSelectedError:  # Only files outside the sample may have it.
        return _selections(query, files, labels, open_all=True)


def _keep_people(
    files: list[ConnectomeFile], labels: OutputLabels, requested: Sequence[str]
) -> list[ConnectomeFile]:
    """The files of the people named by their label in the dataset or in the output."""
    wanted = {without_prefix(label, "sub") for label in requested}
    known = {person for _, person in labels} | set(labels.values())
    if absent := sorted(wanted - known):
        raise unmatched_labels("participant_label", absent, known)
    return [file for file in files if file.person in wanted or labels[file.pooled_person] in wanted]


def _keep_sessions(files: list[ConnectomeFile], requested: Sequence[str]) -> list[ConnectomeFile]:
    """The files of these sessions, each of which must exist."""
    wanted = {legal_label(without_prefix(label, "ses")) for label in requested}
    sessions = [legal_label(file.entities.get("ses", "")) for file in files]
    if absent := sorted(wanted.difference(sessions)):
        raise unmatched_labels("session_id", absent, set(sessions) - {""})
    return [file for file, session in zip(files, sessions, strict=True) if session in wanted]


def _selections(
    query: Query, files: list[ConnectomeFile], labels: OutputLabels, open_all: bool
) -> list[Selection]:
    series = find_series(files, open_all)
    atlases = _choose_atlases(series, query.atlases)
    return [_select(atlas, query, labels, series) for atlas in atlases]


def _select(atlas: _Choice, query: Query, labels: OutputLabels, found: list[Series]) -> Selection:
    """Choose the measure, and pair each scan's matrices.

    Parameters
    ----------
    found
        The series of all atlases, by which scans and datasets that drop out are noticed.
    """
    chosen = _choose_measure(atlas.series, query.measure)
    _check_every_pool_has(atlas, "atlas", found)
    _check_every_pool_has(chosen, "measure", atlas.series)
    weights = _by_scan(chosen.series, labels)
    _check_single(weights)
    _note_left_out(atlas.label, chosen, found, weights, labels)
    offered = {item.measure for item in atlas.series}
    name = chosen.series[0].measure
    kind = settle_kind(chosen.label, chosen.series, query)
    amounts = {
        item.measure
        for item in set(atlas.series).difference(chosen.series)
        if kind == PROPERTY
        if item.measure == UNNAMED_MEASURE or written_kind(item) == AMOUNT
    }
    counts = _by_scan(_ranked(atlas.series, counts_for(name, amounts)), labels)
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
            datatype=datatype_of(file, kind),
        )
        for scan, [(series, file)] in weights.items()
    ]
    scans.sort(key=lambda scan: scan.name)
    logger.info(
        "Atlas %s, measure %s: weights of the kind %r.", atlas.label, chosen.label, kind.name
    )
    if kind == PROPERTY:
        scans = _with_counts_or_without(chosen.label, scans)
    return Selection(atlas.label, chosen.label, kind, tuple(scans), find_nodes(chosen.series))


def _choose_atlases(series: list[Series], requests: Sequence[str]) -> list[_Choice]:
    """The requested atlases, or the only one."""
    offered = _offered(series, "atlas")
    if "all" in requests:
        requests = offered
    elif offered == [UNNAMED_ATLAS] and len(requests) == 1 and legal_label(requests[0]):
        return [_Choice(legal_label(requests[0].partition("=")[0]), series)]
    elif not requests and len(offered) > 1:
        remedy = "Choose one with `atlas`; the command also takes several, or all."
        raise _open_choice(series, "atlas", remedy)
    chosen = [_match(series, "atlas", name) for name in requests or offered]
    return list({comparable(choice.label): choice for choice in chosen}.values())


def _choose_measure(series: list[Series], request: str | None) -> _Choice:
    """The requested measure, or the only one apart from the lengths that go with it."""
    offered = _offered(series, "measure")
    offered = [name for name in offered if not is_length(name)] or offered
    if not request and len(offered) > 1 and _are_companions(series):
        others = [name for name in offered if name != UNNAMED_MEASURE]
        logger.info("The files also hold %s, which `measure` can choose.", quoted(others))
        request = UNNAMED_MEASURE
    if not request and len(offered) > 1:
        raise _open_choice(series, "measure", "Choose one with `measure`.")
    return _match(series, "measure", request or offered[0])


def _are_companions(series: list[Series]) -> bool:
    """Whether there is a producer's plain connectome, and only properties of it besides."""
    named = [item for item in series if item.measure != UNNAMED_MEASURE]
    return len(named) < len(series) and all(
        item.dataset.pool != LISTED and written_kind(item) == PROPERTY for item in named
    )


def _match(series: list[Series], field: _Field, request: str) -> _Choice:
    names = request.split("=")
    wanted = {comparable(name) for name in names}
    matching = [item for item in series if comparable(getattr(item, field)) in wanted]
    if not matching:
        hint = choices(legal_label(request), _offered(series, field))
        raise NothingSelectedError(f"No connectome has the {field} {request!r}. {hint}")
    if len(names) > 1 and legal_label(names[0]):
        return _Choice(legal_label(names[0]), matching)
    return _Choice(min(getattr(item, field) for item in matching), matching)


def _offered(series: list[Series], field: _Field) -> list[str]:
    """The atlases or measures, with one spelling of each."""
    names = sorted({getattr(item, field) for item in series}, reverse=True)
    return sorted({comparable(name): name for name in names}.values())


def _offers_by_dataset(series: list[Series], field: _Field) -> list[str]:
    """A line on what each dataset has."""
    names: dict[str, set[str]] = {}
    for item in series:
        names.setdefault(item.dataset.name, set()).add(getattr(item, field))
    return [f"{dataset}: {quoted(sorted(found), most=40)}" for dataset, found in names.items()]


def _open_choice(series: list[Series], field: _Field, remedy: str) -> UsageError:
    lines = _offers_by_dataset(series, field)
    if len(lines) > 1:
        remedy += f" Where datasets have different names for one {field}, give `{field}='A=B'`."
    return UsageError(itemized(f"The connectomes differ in their {field}:", lines, remedy))


def _by_scan(series: Iterable[Series], labels: OutputLabels) -> _ByScan:
    matrices: _ByScan = {}
    for item in series:
        for file in item.files:
            matrices.setdefault(_scan_key(file, labels), []).append((item, file))
    return matrices


def _scan_key(file: ConnectomeFile, labels: OutputLabels) -> _ScanKey:
    session = legal_label(file.entities.get("ses", "")) or None
    return labels[file.pooled_person], session, scan_entities(file.entities)


def _ranked(series: list[Series], measures: list[str]) -> list[Series]:
    return [item for measure in measures for item in series if item.measure == measure]


def _beside(
    weights: ConnectomeFile, options: list[tuple[Series, ConnectomeFile]]
) -> MatrixSource | None:
    """The best option from the same dataset, preferring one from the same tractogram."""
    own = [option for option in options if option[1].dataset is weights.dataset]
    if not own:
        return None
    version = weights.entities.get("desc")
    series, file = min(own, key=lambda option: option[1].entities.get("desc") != version)
    return series.source(file)


def _check_every_pool_has(choice: _Choice, field: _Field, among: list[Series]) -> None:
    pools = {item.dataset.pool for item in choice.series}
    if lacking := [item for item in among if item.dataset.pool not in pools]:
        equation = f"{choice.label}={getattr(lacking[0], field)}"
        raise UsageError(
            itemized(
                f"These pooled datasets lack the {field} {choice.label!r}, and have:",
                _offers_by_dataset(lacking, field),
                f"If one of those is the same {field} by another name, say so with "
                f"`{field}={equation!r}`. Otherwise leave them out.",
            )
        )


def _check_single(weights: _ByScan) -> None:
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
                "Choose a dataset with `derivatives='PATH'`, or files with `bids_filter_file`. If "
                "the datasets hold different people, pool them with `derivatives='NAME=PATH'`. In "
                "a table of files, tell the rows apart with a column 'session_id' or 'run'.",
                most=10,
            )
        )


def _describe(series: Series, file: ConnectomeFile) -> str:
    return str(series.source(file))


def _with_counts_or_without(measure: str, scans: list[Scan]) -> list[Scan]:
    """Thresholds that only some scans met would differ between the sites."""
    lacking = [scan.name for scan in scans if scan.counts is None]
    if not lacking:
        return scans
    which = "it" if len(lacking) == len(scans) else quoted(lacking)
    logger.log(
        logging.INFO if len(lacking) == len(scans) else logging.WARNING,
        "No streamline counts lie beside %s, so no scan's %s is thresholded, and every edge "
        "that has a value counts as present.",
        which,
        measure,
    )
    return [replace(scan, counts=None) for scan in scans]


def _note_left_out(
    atlas: str, measure: _Choice, found: list[Series], weights: _ByScan, labels: OutputLabels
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

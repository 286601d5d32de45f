"""Building the group report from the written tables alone."""

import logging
from pathlib import Path

from connharm.bids.derivatives import GroupStore, read_json
from connharm.errors import MissingInputError
from connharm.report.group import render_group
from connharm.runtime.files import write_whole

logger = logging.getLogger(__name__)


def write_report(group: GroupStore) -> Path:
    logger.info("Writing the report")
    record = read_json(group.record)
    tables, dictionaries = {}, {}
    for name in record["tables"]:
        tables[name], dictionaries[name] = group.read_table(name)
    report = render_group(record, tables, dictionaries)
    for name, figure in report.figures.items():
        write_whole(group.figure(name), figure)
    write_whole(group.root / "logs" / "CITATION.md", report.citation_md)
    write_whole(group.root / "logs" / "CITATION.bib", report.citation_bib)
    write_whole(group.report, report.html)
    return group.report


def rebuild_reports(output: Path) -> list[Path]:
    groups = GroupStore.finished(output)
    if not groups:
        raise MissingInputError(
            f"{str(output)!r} holds no finished group run to report on. "
            "Run the group level without --reports-only first."
        )
    return [write_report(group) for group in groups]

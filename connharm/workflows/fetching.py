"""Turning the first file that DataLad has not fetched into one command that fetches them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from connharm.bids.datasets import absolute
from connharm.bids.scans import Query
from connharm.bids.unfetched import unfetched_inputs
from connharm.formats.access import lacks_content
from connharm.formats.datalad import UnfetchedError
from connharm.workflows.options import Options


@contextmanager
def naming_all_unfetched(options: Options) -> Iterator[None]:
    try:
        yield
    except UnfetchedError as error:
        if not error.paths:  # It is one of several problems, which its message lists.
            raise
        named = [value for value in vars(options).values() if isinstance(value, Path)]
        missing = {absolute(path) for path in (*error.paths, *filter(lacks_content, named))}
        if (folder := absolute(options.bids_dir)).is_dir():
            people, atlases = options.participant_label, options.atlas
            query = Query(folder, options.derivatives, people, atlases=atlases)
            missing.update(unfetched_inputs(query, options.normalize == "gmwmi"))
        raise UnfetchedError.of(missing) from None

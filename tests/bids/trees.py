"""Small folder trees for the tests of discovery and covariates."""

from connharm.bids.scans import Query
from connharm.bids.selection import find_scans
from tests.formats.samples import small_cohort
from tests.producers import created, write_connectomes


def put(path, text="0,1,2,3.5\n0,0,4,5\n0,0,0,6\n0,0,0,0\n"):
    created(path).write_bytes(text.encode())
    return path


def dataset(root, producer="relmat", people=("01", "02", "03"), sessions=(None,)):
    return write_connectomes(small_cohort(people, sessions), root, producer)


def selection(bids_dir, **options):
    [only] = find_scans(Query(bids_dir, **options))
    return only


def names(bids_dir, **options):
    return [scan.name for scan in selection(bids_dir, **options).scans]

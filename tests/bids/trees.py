"""Small folder trees, and the scans that are found in them."""

import numpy as np
from scipy.io import savemat

from connharm.bids.scans import Query
from connharm.bids.selection import find_scans
from connharm.formats.registry import read_connectome
from tests.formats.samples import small_cohort
from tests.producers import created, write_connectomes

EVERYONE = ["sub-01", "sub-02", "sub-03"]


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


def qsirecon(root, person, atlases, measures):
    """Each matrix is filled with its position among the file's matrices, from 1."""
    fields = {}
    for atlas in atlases:
        fields[f"atlas_{atlas}_region_labels"] = np.array(["a", "b", "c"], object)
    pairs = [(atlas, measure) for atlas in atlases for measure in measures]
    for value, (atlas, measure) in enumerate(pairs, 1):
        fields[f"atlas_{atlas}_{measure}_connectivity"] = np.full((3, 3), value)
    savemat(created(root / f"sub-{person}/dwi/sub-{person}_connectivity.mat"), fields)


def value(source):
    return read_connectome(source).matrix[0, 1]

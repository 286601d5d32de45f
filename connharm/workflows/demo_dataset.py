"""Writing a simulated cohort as a BIDS dataset."""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from connharm.bids.output_dataset import BIDS_VERSION
from connharm.cohort import COORDINATES, PERSON, SCAN, SESSION, to_matrices
from connharm.errors import OutputError
from connharm.runtime.blocks import spans
from connharm.runtime.files import write_whole
from connharm.runtime.parallel import map_tasks
from connharm.simulate import Simulation, simulate_cohort
from connharm.simulate.simulation import VOXEL_MM
from connharm.simulate.truth import HALF_AXES_MM
from connharm.version import __version__

PRODUCER = "simulation"
ATLAS = "Demo"
TASK_VALUES = 2**17
MIDDLE_IN_MNI = (0, -18, 15)
DICTIONARY: dict[str, dict[str, Any]] = {
    "site": {"Description": "Where the person was scanned."},
    "age": {"Description": "Age at the scan.", "Units": "year"},
    "sex": {"Description": "Sex.", "Levels": {"F": "female", "M": "male"}},
    "group": {
        "Description": "Diagnosis.",
        "Levels": {"control": "No deficit.", "patient": "Weaker connections at some regions."},
    },
    "score": {"Description": "Clinical severity; patients only.", "Format": "number"},
}


def write_dataset(
    root: Path,
    simulation: Simulation | None = None,
    *,
    lengths: bool = True,
    images: bool = True,
    file_format: Literal["tsv", "h5"] = "tsv",
) -> Simulation:
    """Write a simulation as a BIDS dataset, a block of scans at a time, and return it.

    Parameters
    ----------
    root
        A new or empty folder.
    simulation
        The default is ``simulate_cohort()``.
    lengths
        Write a ``meas-length`` matrix beside each ``meas-count`` matrix.
    images
        Write each scan's grey-white interface as ``*_label-gmwmi_probseg.nii.gz``.
    file_format
        Of the matrices.
    """
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise OutputError(f"{root} exists and is not an empty folder. Name a new one.")
    simulation = simulation or simulate_cohort()
    derivative = root / "derivatives" / PRODUCER
    _write_covariates(root, simulation.scans)
    _describe(root, derivative, simulation)
    nodes = named_nodes(simulation)
    _write_tsv(derivative / f"atlas-{ATLAS}_dseg.tsv", nodes)
    writer = _ScanWriter(
        simulation,
        nodes["name"].tolist(),
        derivative,
        lengths,
        images,
        file_format,
        _encoder(file_format),
    )
    tasks = spans(len(simulation.scans), len(simulation.anatomy.weights), TASK_VALUES)
    list(map_tasks(writer, tasks, python_bound=True, label="Simulating scans"))
    return simulation


def named_nodes(simulation: Simulation) -> pd.DataFrame:
    """The dataset's node table. Each region is named after the part of a brain where it lies."""
    positions, sides = simulation.anatomy.positions, simulation.nodes["hemisphere"]
    x, y, z = (positions / HALF_AXES_MM).T
    parts = {
        "deep": np.hypot(x, np.hypot(y, z)) < 0.6,
        "occipital": y < -0.55,
        "temporal": (z < -0.15) & (y < 0.35),
        "frontal": y > 0,
    }
    names = sides.str.lower() + "h-" + np.select(list(parts.values()), list(parts), "parietal")
    names += (names.groupby(names).cumcount() + 1).astype(str)
    nodes = pd.DataFrame({"index": sides.index + 1, "name": names, "hemisphere": sides})
    nodes[COORDINATES] = (positions + MIDDLE_IN_MNI).round(1)
    return nodes


def _encoder(file_format: str) -> Callable[[np.ndarray, list[str]], bytes]:
    if file_format == "h5":
        from connharm.formats.binary import encode_relmat_h5

        return encode_relmat_h5
    from connharm.formats.text import encode_relmat_tsv

    return encode_relmat_tsv


@dataclass(frozen=True)
class _ScanWriter:
    simulation: Simulation
    labels: list[str]
    derivative: Path
    lengths: bool
    images: bool
    extension: str
    encode: Callable[[np.ndarray, list[str]], bytes]

    def __call__(self, rows: slice) -> None:
        block = self.simulation.draw(rows)
        measures = {"count": block.edges} | ({"length": block.lengths} if self.lengths else {})
        scans = self.simulation.scans[[PERSON, SESSION, SCAN]].iloc[rows].to_numpy()
        volumes = self.simulation.interface_volumes[rows]
        for position, (person, session, scan) in enumerate(scans):
            folder = self.derivative / person / session / "dwi"
            for measure, edges in measures.items():
                name = f"{scan}_atlas-{ATLAS}_meas-{measure}_relmat.{self.extension}"
                write_whole(folder / name, self.encode(to_matrices(edges[position]), self.labels))
            if self.images:
                name = f"{scan}_label-gmwmi_probseg.nii.gz"
                write_whole(folder / name, _encode_interface(volumes[position]))


def _encode_interface(volume: float) -> bytes:
    """A gzipped NIfTI image of a shell, whose voxels above zero fill ``volume`` mm³."""
    from nibabel import Nifti1Image

    voxels = round(volume / VOXEL_MM**3)
    side = int(np.cbrt(4 * voxels)) + 1
    probabilities = np.zeros(side**3, np.float32)
    probabilities[_voxels_by_distance_from_sphere(side)[:voxels]] = np.linspace(1, 0.1, voxels)
    affine = np.diag([VOXEL_MM, VOXEL_MM, VOXEL_MM, 1])
    image = Nifti1Image(probabilities.round(1).reshape(side, side, side), affine)
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


@cache
def _voxels_by_distance_from_sphere(side: int) -> np.ndarray:
    radii = np.linalg.norm(np.indices((side, side, side)) - (side - 1) / 2, axis=0)
    return np.argsort(np.abs(radii - 0.38 * side), axis=None, kind="stable")


def _write_covariates(root: Path, scans: pd.DataFrame) -> None:
    """A column that changes within any person goes to the sessions files."""
    people = scans.groupby(PERSON)
    varying = [name for name in DICTIONARY if people[name].nunique().max() > 1]
    constant = [name for name in DICTIONARY if name not in varying]
    _write_tsv(root / "participants.tsv", scans.drop_duplicates(PERSON)[[PERSON, *constant]])
    _write_json(root / "participants.json", {name: DICTIONARY[name] for name in constant})
    if varying:
        _write_json(root / "sessions.json", {name: DICTIONARY[name] for name in varying})
    # These also make the subject folders, which BIDS requires and no raw image fills here.
    for person, rows in people:
        _write_tsv(root / person / f"{person}_sessions.tsv", rows[[SESSION, *varying]])


def _describe(root: Path, derivative: Path, simulation: Simulation) -> None:
    common = {"BIDSVersion": BIDS_VERSION, "License": "CC0"}
    generator = {"Name": PRODUCER, "Version": __version__, "Description": repr(simulation.settings)}
    _write_json(
        root / "dataset_description.json",
        {"Name": "A simulated multi-site study", "DatasetType": "raw", **common},
    )
    _write_json(
        derivative / "dataset_description.json",
        {"Name": "Simulated connectomes", "DatasetType": "derivative", "GeneratedBy": [generator]}
        | common,
    )
    write_whole(
        root / "README",
        "A multi-site study simulated by connharm. No real person is in it.\n\n"
        "The sites differ in age, and in the mean, spread, covariance and detection of edges.\n"
        f"The connectomes are in derivatives/{PRODUCER}, whose description has the settings.\n",
    )
    write_whole(derivative / ".bidsignore", "*_relmat.*\n/atlas-*_dseg.tsv\n")


def _write_tsv(path: Path, table: pd.DataFrame) -> None:
    write_whole(path, table.to_csv(sep="\t", na_rep="n/a", index=False, lineterminator="\n"))


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_whole(path, json.dumps(content, indent=2) + "\n")

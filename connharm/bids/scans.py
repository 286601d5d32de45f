"""What a run asks for and what it finds: datasets, their scans, and a selection of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from connharm.bids.entities import DWI, Entities
from connharm.bids.producers import FileKind
from connharm.formats.connectome import MatrixSource
from connharm.weights import WeightKind

if TYPE_CHECKING:
    from connharm.bids.stacks import StackedStudy
    from connharm.formats.stacks.stack import StackedScan


@dataclass(frozen=True)
class Query:
    """A run's choice of inputs. An empty tuple or None means all, or the only one.

    Attributes
    ----------
    derivatives
        ``[NAME=]PATH`` of each dataset to read, in place of those under `bids_dir`.
    participants, sessions
        Labels, with or without ``sub-`` and ``ses-``.
    atlases, measure
        Names, in any case and with or without the characters that a label may not have.
        ``A=B`` declares two producers' names to be the same thing, which is then called ``A``.
        The atlas ``all`` stands for each one found.
    covariates
        A table of covariates, which may also list the connectome files.
    weight_kind
        The name of the measure's kind, where the user gave it.
    earlier_kinds
        That of each measure in a saved model or stored results, by its `comparable` name.
    has_model
        Whether `earlier_kinds` are a model's, which was fitted on other files.
    output_dir
        Never searched for inputs.
    stack
        The one file of all scans, if the input is that. `bids_dir` is then its folder.
    """

    bids_dir: Path
    derivatives: tuple[str, ...] = ()
    participants: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    atlases: tuple[str, ...] = ()
    measure: str | None = None
    filter_file: Path | None = None
    covariates: Path | None = None
    output_dir: Path | None = None
    weight_kind: str | None = None
    earlier_kinds: Mapping[str, str] = field(default_factory=dict)
    has_model: bool = False
    stack: StackedStudy | None = None


@dataclass(frozen=True)
class Dataset:
    """A folder of people's connectomes.

    Attributes
    ----------
    name
        Unique in a run, and usable in a BIDS URI.
    site
        The name of a dataset that was given as ``NAME=PATH``.
    pool
        Datasets with the same pool share their people. It is the legal label that a person's
        label gains when another pool has that label too.
    """

    name: str
    root: Path
    site: str | None = None
    pool: str = ""


class ConnectomeFile(NamedTuple):
    """A connectome file. Paths stay text until they are chosen, since there can be millions."""

    path: str
    dataset: Dataset
    person: str
    entities: Mapping[str, str]
    kind: FileKind
    stacked: StackedScan | None = None

    @property
    def pooled_person(self) -> tuple[str, str]:
        """The person's key in `OutputLabels`."""
        return self.dataset.pool, self.person


@dataclass(frozen=True)
class Scan:
    """One connectome, and the matrices that go with it.

    Attributes
    ----------
    participant, source_participant
        The person's label in the output and in the dataset, without ``sub-``.
    entities
        What keeps the scans of one session apart, such as ``(("run", "1"),)``, in BIDS order.
    counts
        The streamline counts, if the weights are a property such as length or FA.
    lengths
        The mean streamline lengths, if the producer gave them.
    datatype
        The folder of its results: ``dwi``, or ``func`` for a functional scan.
    """

    participant: str
    source_participant: str
    session: str | None
    entities: Entities
    dataset: Dataset
    weights: MatrixSource
    counts: MatrixSource | None = None
    lengths: MatrixSource | None = None
    datatype: str = DWI

    @property
    def name(self) -> str:
        """``sub-X[_ses-Y][_other]``, which is unique in a selection."""
        return scan_name(self.participant, self.session, self.entities)


@dataclass(frozen=True)
class Selection:
    """The scans of one atlas and measure, sorted by name.

    Attributes
    ----------
    kind
        What its weights are.
    nodes
        The node table found beside the data, as `connharm.formats.nodes.read_nodes` gives it.
    """

    atlas: str
    measure: str
    kind: WeightKind
    scans: tuple[Scan, ...]
    nodes: pd.DataFrame | None = None


def scan_name(participant: str, session: str | None, entities: Entities) -> str:
    """Join a scan's entities as a BIDS file name does."""
    name = f"sub-{participant}_ses-{session}" if session else f"sub-{participant}"
    return name + "".join([f"_{key}-{label}" for key, label in entities]) if entities else name

"""GraphML, as Connectome Mapper writes it: named nodes, and a value per measure on each edge."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from connharm.errors import DataError, choices
from connharm.formats.access import check_nodes
from connharm.formats.connectome import (
    Connectome,
    Content,
    EmptyConnectomeError,
    MatrixSource,
    fill_matrix,
)

_LABEL_ATTRIBUTES = ("dn_name", "name", "label")
_NUMERIC_TYPES = ("int", "long", "float", "double")


def graphml_contents(path: Path) -> list[Content]:
    """One matrix per numeric edge attribute."""
    names: dict[str, None] = {}
    for tag, element in _elements(path):
        if tag in ("node", "edge"):
            break
        if element.get("for") == "edge" and element.get("attr.type") in _NUMERIC_TYPES:
            names[element.attrib["attr.name"]] = None
    return [Content(name, name) for name in names] or [Content(None)]


def read_graphml(source: MatrixSource) -> Connectome:
    """Read the edge attribute named by the key. Nodes with numeric ids are put in their order."""
    key = source.key or "weight"
    names: dict[str, str] = {}
    nodes: dict[str, str | None] = {}
    edges = []
    for tag, element in _elements(source.path):
        if tag == "key":
            names[element.attrib["id"]] = element.attrib["attr.name"]
            continue
        values = {names[data.attrib["key"]]: data.text for data in element if "key" in data.attrib}
        if tag == "node":
            label = next((values[name] for name in _LABEL_ATTRIBUTES if name in values), None)
            nodes[element.attrib["id"]] = label
            check_nodes(source.path, len(nodes))
        elif (weight := values.get(key)) is None:
            raise DataError(f"An edge in {source.path} has no {key!r}. {choices(key, values)}")
        else:
            edges.append((element.attrib["source"], element.attrib["target"], float(weight)))
        element.clear()
    if not edges:
        raise EmptyConnectomeError(f"{source.path} has no edges. Make it again.")
    return _assemble(source.path, nodes, edges)


def _assemble(
    path: Path, nodes: dict[str, str | None], edges: list[tuple[str, str, float]]
) -> Connectome:
    ids = sorted(nodes, key=int) if all(node.isdigit() for node in nodes) else list(nodes)
    position = {node: index for index, node in enumerate(ids)}
    ends = np.array([(position[first], position[second]) for first, second, _ in edges])
    matrix = fill_matrix(path, ends, np.array([edge[2] for edge in edges]), len(ids))
    return Connectome(matrix, tuple(nodes[node] or node for node in ids))


def _elements(path: Path) -> Iterator[tuple[str, ElementTree.Element]]:
    with path.open("rb") as file:
        for _, element in ElementTree.iterparse(file):
            if (tag := element.tag.rpartition("}")[2]) in ("key", "node", "edge"):
                yield tag, element

"""The model file: a NumPy archive of plain arrays, with a JSON description and no pickle."""

import json
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from connharm.errors import MissingInputError, ModelError
from connharm.methods.migrations import from_format_1
from connharm.runtime.files import whole_file
from connharm.version import __version__

FORMAT_VERSION = 2
# Models are stored uncompressed, so an archive that expands further than this is not one.
MOST_EXPANSION = 200
_DAMAGE = (zipfile.BadZipFile, zlib.error, TokenError, SyntaxError, EOFError, RuntimeError, OSError)


def write_model_file(path: Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    description = {**header, "connharm_version": __version__, "arrays": shapes}
    members = {
        "format_version": np.array(FORMAT_VERSION),
        "header": np.array(json.dumps(description, sort_keys=True, default=_plain)),
        **arrays,
    }
    with whole_file(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **members)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not path.is_file():
        raise MissingInputError(
            f"There is no model file {str(path)!r}. A group run writes one as group/*_model.npz."
        )
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            expanded = sum(member.file_size for member in archive.zip.infolist())
            if expanded > MOST_EXPANSION * path.stat().st_size:
                raise damaged(path, "it expands hugely")
            version = int(archive["format_version"])
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{str(path)!r} has model format version {version}, and this release reads up "
                    f"to {FORMAT_VERSION}. Upgrade to a newer connharm."
                )
            header = json.loads(str(archive["header"]))
            arrays = {name: archive[name] for name in header["arrays"]}
    except ModelError:
        raise
    except (*_DAMAGE, KeyError, TypeError, ValueError) as error:
        raise damaged(path, str(error)) from None
    for name, array in arrays.items():
        if list(array.shape) != header["arrays"][name] or array.dtype.kind not in "biuf":
            raise damaged(path, f"{name!r} has another shape or type than its description")
    if version == 1:
        try:
            from_format_1(header, arrays)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(path, f"its description is wrong: {error}") from None
    return header, arrays


def damaged(path: Path, reason: str) -> ModelError:
    return ModelError(
        f"{str(path)!r} is damaged, or is not a connharm model ({reason}). "
        "Get a fresh copy of the group/*_model.npz file."
    )

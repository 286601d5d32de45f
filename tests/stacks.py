"""Files of all scans, written as users' own programs do."""

import h5py
import numpy as np
import pandas as pd


def table_of(cohort, path):
    cohort.scans.drop(columns="scan_id").to_csv(path, index=False)
    return path


def wide_table(cohort, name="{}--{}".format, pairs=None):
    """A column per edge, named after its nodes."""
    labels, matrices = cohort.nodes["label"].tolist(), cohort.matrices
    pairs = pairs or list(zip(*np.triu_indices(len(labels), 1), strict=True))
    return pd.DataFrame({name(labels[a], labels[b]): matrices[:, a, b] for a, b in pairs})


def save_mat_7_3(path, **variables):
    """As MATLAB does: HDF5 behind a header, axes reversed, and each cell's text by reference."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if isinstance(value, list):
                cells = []
                for number, text in enumerate(value):
                    codes = np.array([[ord(letter)] for letter in text], "u2")
                    cells.append(file.create_dataset(f"#refs#/{name}{number}", data=codes))
                    cells[-1].attrs["MATLAB_class"] = np.bytes_("char")
                file[name] = np.array([[cell.ref for cell in cells]], h5py.ref_dtype)
                file[name].attrs["MATLAB_class"] = np.bytes_("cell")
            else:
                file.create_dataset(name, data=value.T, compression="gzip")
                file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")

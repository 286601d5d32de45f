"""Running the command line in tests, and reading what it wrote with none of its code."""

import contextlib
import hashlib
import io
import json
import pickle
import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd

from connharm.cli.main import main
from connharm.report.plots.canvas import export
from connharm.simulate import simulate_cohort
from tests.producers import write_bids

COMMAND = [sys.executable, "-m", "connharm"]
QUICK = ("--evaluation", "none", "--method", "gamma-glm")
STATISTICAL = ("hurdle", "gamma-glm", "combat", "covbat", "log-combat", "log-covbat")


_pictures = {}


def _export_once(task):
    """Most runs draw the same figures of the same small cohort, which takes half of their time."""
    key = hashlib.sha256(pickle.dumps(task)).digest()
    if key not in _pictures:
        _pictures[key] = export(task)
    return _pictures[key]


def call(*arguments):
    """The exit code and the log of a run in this process. One that names its workers is as is."""
    log = io.StringIO()
    workers = () if "--nprocs" in arguments else ("--nprocs", "1")
    draw = _export_once if workers and "--scheduler" not in arguments else export
    with contextlib.redirect_stderr(log), patch("connharm.report.group_page.export", draw):
        return main([*map(str, arguments), *workers]), log.getvalue()


def run(*arguments):
    code, log = call(*arguments)
    assert code == 0, log
    return log


def stops(code, study, output, *arguments):
    """The message of a run that must stop with this code before it writes any result."""
    before = contents(output)
    found, log = call(study, output, *arguments)
    assert found == code, log
    assert "Traceback" not in log
    assert contents(output) == before
    return log[log.index("Error: ") :]


def small_cohort(sizes=(10, 9, 8), nodes=12, **settings):
    settings = {"repeat_share": 0, "sparsity": 0.1, **settings}
    cohort = simulate_cohort(site_sizes=sizes, nodes=nodes, **settings).cohort
    return replace(cohort, lengths=None)


def with_scans(cohort, /, **columns):
    return replace(cohort, scans=cohort.scans.assign(**columns))


def study_of(cohort, folder, producer="relmat", name="study"):
    return write_bids(cohort, folder / name, producer)


def matrix_files(output, desc, extension="tsv"):
    return sorted(output.glob(f"sub-*/**/*_desc-{desc.replace('-', '')}_relmat.{extension}"))


def read_matrix(path):
    lines = path.read_text().replace("n/a", "nan").splitlines()[1:]
    return np.array([line.split("\t")[-len(lines) :] for line in lines], dtype=float)


def read_edges(output, cohort, desc):
    """The written upper triangles, in the order of the cohort's scans."""
    files = {path.name.split("_atlas-")[0]: path for path in matrix_files(output, desc)}
    rows = []
    for scan in cohort.scans["scan_id"]:
        matrix = read_matrix(files[scan])
        assert np.array_equal(matrix, matrix.T) and not matrix.diagonal().any()
        rows.append(matrix[np.triu_indices(len(matrix), 1)])
    return np.array(rows)


def read_table(output, name):
    (path,) = output.glob(f"group/*_desc-{name}_stats.tsv")
    return pd.read_csv(path, sep="\t", keep_default_na=False, dtype={"site": str})


def read_record(output):
    (path,) = output.glob("group/*_run.json")
    return json.loads(path.read_text())


def model_of(output, method="gamma-glm"):
    (path,) = output.glob(f"group/*_desc-{method.replace('-', '')}_model.npz")
    return path


def contents(output, *left_out):
    """Each result's hash by its path, but for the logs and the files that match a pattern."""
    return {
        path.relative_to(output).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in output.rglob("*")
        if path.is_file()
        and path.relative_to(output).parts[0] != "logs"
        and not any(path.match(pattern) for pattern in left_out)
    }


def results(output):
    """What must not depend on how a run went. The record and report quote the command."""
    return contents(output, "*_run.json", "group_*.html")

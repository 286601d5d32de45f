"""Help, imports, and what is generated from the parser."""

import dataclasses
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import connharm
from connharm.cli.parser import build_parser, parse
from connharm.cli.reference import boutiques_descriptor, options_page
from connharm.workflows.options import Options
from tests.cohorts import ROOT

BOSH = Path(sys.executable).with_name("bosh")


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_help_and_import_load_no_numerical_library():
    code = "import connharm.cli.main as m, connharm.cli.parser as p; p.build_parser().format_help()"
    assert not {"numpy", "pandas"} & modules_after(code)


def test_the_python_interface_loads_neither_torch_nor_plotting():
    loaded = modules_after("from connharm import *; GammaGLM(); SiteVAE()")
    assert "sklearn" in loaded and not {"torch", "matplotlib"} & loaded


def test_a_participant_job_loads_only_light_libraries(study, out):
    code = (
        f"from connharm.cli.main import main; main([{str(study)!r}, {str(out)!r}, 'participant'])"
    )
    assert not {"sklearn", "numba", "matplotlib", "bids", "torch"} & modules_after(code)
    assert (out / "sub-01").is_dir()


def test_run_py_is_the_same_program():
    done = subprocess.run(
        [sys.executable, ROOT / "run.py", "--version"], capture_output=True, check=True
    )
    assert done.stdout.decode() == f"connharm {connharm.__version__}\n"


def test_every_option_has_a_field_and_every_field_an_option():
    options = {action.dest for action in build_parser()._actions}
    fields = {field.name for field in dataclasses.fields(Options)}
    assert options ^ fields == {"help", "version", "bids_exec_spec", "command"}


def test_accepts_the_spellings_of_other_bids_apps():
    line = "in out group --participant_label a_b --session-label 1 --n_cpus 3 --mem_mb=2G"
    options = parse([*line.split(), "--method", "Gamma_GLM", "--preserve", "none"])
    assert (options.participant_label, options.session_id) == (("a_b",), ("1",))
    assert (options.nprocs, options.mem_mb) == (3, 2048)
    assert (options.method, options.preserve) == (("gamma-glm",), ())


@pytest.mark.parametrize(
    ("name", "generate"),
    [("docs/options.md", options_page), ("descriptor.json", boutiques_descriptor)],
)
def test_generated_files_are_current(name, generate):
    assert (ROOT / name).read_text() == generate(build_parser()), "run: make docs"


def test_boutiques_validates_the_descriptor_and_its_command_parses(tmp_path):
    descriptor = ROOT / "descriptor.json"
    subprocess.run([BOSH, "validate", descriptor], check=True)
    invocation = {
        "InputDataset": ["study"],
        "OutputLocation": "out",
        "AnalysisLevel": "dataset",
        "method": ["hurdle", "combat"],
        "consistency": 0.5,
        "nprocs": 2,
        "exclude_incomplete": True,
    }
    (tmp_path / "invocation.json").write_text(json.dumps(invocation))
    call = [BOSH, "exec", "simulate", descriptor, "-i", tmp_path / "invocation.json"]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    line = next(line for line in done.stdout.splitlines() if line.startswith("connharm "))
    options = parse(shlex.split(line)[1:])
    assert (options.method, options.consistency, options.nprocs) == (("hurdle", "combat"), 0.5, 2)
    assert options.exclude_incomplete and options.output_dir == Path("out")
    assert (options.bids_dir, options.analysis_level) == (Path("study"), "group")


def test_the_descriptor_has_what_the_execution_specification_requires():
    descriptor = json.loads(boutiques_descriptor(build_parser()))
    inputs = {entry["id"]: entry for entry in descriptor["inputs"]}
    assert {"AnalysisLevel", "Help", "InputDataset", "OutputLocation", "ToolVersion"} <= {*inputs}
    assert descriptor["custom"]["BIDSAppSpecVersion"]
    assert inputs["InputDataset"]["list"] and inputs["InputDataset"]["max-list-entries"] == 1
    assert parse(["in", "out", "subject"]).analysis_level == "participant"

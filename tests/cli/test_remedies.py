"""An error carries its remedy, and each interface words it."""

import re

import pytest

from connharm import GammaGLM
from connharm.cli.parser import build_parser
from connharm.errors import ConnharmError
from connharm.workflows.options import FLAGS, for_command_line
from tests.cohorts import ROOT
from tests.commands import QUICK, model_of, run, stops, study_of, with_scans

COMMAND_LINE_LAYERS = ("cli", "workflows", "report")


def test_no_lower_layer_names_an_option():
    package = ROOT / "connharm"
    options = re.compile("|".join(flag for flag in FLAGS.values() if flag.startswith("--")))
    lower = [
        path
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] not in (*COMMAND_LINE_LAYERS, "catalogue.py")
    ]
    assert len(lower) > 50
    assert [path.name for path in lower if options.search(path.read_text())] == []


def test_every_parameter_is_worded_as_an_option_that_exists():
    usage = build_parser().format_help()
    missing = {name for name, flag in FLAGS.items() if flag not in usage}
    assert missing == {"analysis_level", "command"}


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("Use `add_sites`.", "Use --add-sites."),
        ("`level='full'`", "--evaluation full"),
        ("`preserve=['age^2', 'sex']`", "--preserve age^2 sex"),
        ("`fit_on='group=no disease'`", "--fit-on 'group=no disease'"),
        ("The site '`site=A B`' is small.", "The site '`site=A B`' is small."),
    ],
)
def test_parameters_become_options(python, shell):
    assert for_command_line(python) == shell


def test_an_unknown_site_gets_each_interfaces_remedy(cohort, study, out, tmp_path):
    elsewhere = with_scans(cohort, site="Z")
    model = GammaGLM().fit(cohort.edges, covariates=cohort.scans)
    with pytest.raises(ConnharmError, match="`add_sites`"):
        model.transform(elsewhere.edges, covariates=elsewhere.scans)
    run(study, out, "group", *QUICK)
    other = study_of(elsewhere, tmp_path, name="other")
    assert "--add-sites" in stops(65, other, tmp_path / "new", "group", "--model", model_of(out))

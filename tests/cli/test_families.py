"""--family-column reaches every analysis, and a wrong one stops the run before it writes."""

import numpy as np

from tests.commands import QUICK, read_edges, read_table, run, small_cohort, stops, study_of

TWINS = small_cohort((40, 20), nodes=6, family_size=2, kinship=1, reliability=1, patient_share=0.5)
ANALYSES = ("--contrast", "group=patient,control", "--brain-age", "A", "--permutations", "100")


def test_it_widens_the_intervals_and_leaves_the_matrices(tmp_path):
    study, plain, related = study_of(TWINS, tmp_path), tmp_path / "plain", tmp_path / "related"
    run(study, plain, "group", *QUICK, *ANALYSES)
    run(study, related, "group", *QUICK, *ANALYSES, "--family-column", "Family")
    assert np.array_equal(*(read_edges(out, TWINS, "gamma-glm") for out in (plain, related)))
    tests = [
        read_table(out, "contrast").query("measure == 'global_strength'")
        for out in (plain, related)
    ]
    before, after = (rows.d_high.astype(float) - rows.d_low.astype(float) for rows in tests)
    assert (after > 1.25 * before).all()
    predicted = read_table(related, "brainagepredictions").query("site == 'A'")
    assert (predicted.drop_duplicates("scan_id").Family.value_counts() == 2).all()
    assert "came from 30 families" in (related / "logs" / "CITATION.md").read_text()


def test_a_wrong_column_stops_the_run(tmp_path):
    request = (study_of(TWINS, tmp_path), tmp_path / "out", "group", *QUICK, "--family-column")
    assert "Did you mean 'family'" in stops(64, *request, "famly")
    assert "--family-column 'site' makes one family of each site" in stops(65, *request, "site")

"""`compare_edges` against statsmodels, a plain permutation test, and planted truth."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.sparse.csgraph import connected_components

from connharm import ComBat, compare_edges, simulate_cohort, to_edges, to_matrices, using
from connharm.analyses.edges import subnetworks
from connharm.analyses.edges.shuffles import Shuffles
from connharm.catalogue import CHECKS
from connharm.cohort import edge_nodes
from connharm.errors import DataError, UsageError
from connharm.runtime.diskarray import DiskArray
from tests.analyses import null_designs as designs
from tests.analyses.null_designs import TERM
from tests.commands import read_edges, read_table, run, small_cohort, stops, study_of

COVARIATES = "age + I(age**2) + sex"


@pytest.fixture(autouse=True)
def one_worker():
    with using(nprocs=1):
        yield


def compare(edges, scans, term=TERM, **settings):
    settings = {"permutations": 99, "measures": (), **settings}
    return compare_edges(edges, covariates=scans, term=term, **settings)


def study(count=48, sites=3, edges=15, seed=0):
    random = np.random.default_rng(seed)
    scans = designs.people(random, count, sites).assign(score=random.gamma(2, size=count))
    return np.exp(random.normal(size=(count, edges)) + scans[["site"]].to_numpy()), scans


def normal_scores(values):
    return stats.norm.ppf(stats.rankdata(values, axis=0) / (len(values) + 1))


def within_sites(values, scans):
    return pd.DataFrame(values).groupby(scans["site"].to_numpy()).transform(normal_scores).values


def test_effects_and_statistics_are_those_of_statsmodels():
    edges, scans = study(sites=1)
    groups, scored = compare(edges, scans).edges, compare(edges, scans, "score").edges
    scans = scans.assign(ranked=normal_scores(scans["score"]), case=scans["group"] == "patient")
    for edge, weights in enumerate(edges.T):
        data = scans.assign(root=np.sqrt(weights), y=normal_scores(weights))
        for found, term, ranked, unit in [
            (groups, "case", "case", 1),
            (scored, "score", "ranked", scans["score"].std()),
        ]:
            fit = smf.ols(f"root ~ I(1 * {term}) + {COVARIATES}", data).fit()
            d = fit.params[f"I(1 * {term})"] * unit / np.sqrt(fit.scale)
            assert found["d"][edge] == pytest.approx(d)
            fit = smf.ols(f"y ~ I(1 * {ranked}) + {COVARIATES}", data).fit()
            t, freedom = fit.tvalues[f"I(1 * {ranked})"], fit.df_resid
            assert found["z"][edge] == pytest.approx(t * np.sqrt((freedom + 1) / (t**2 + freedom)))


def scores_by_steps(z, nodes, step):
    """Threshold-free NBS as Baggio et al. describe it."""
    scores, first = np.zeros(len(z)), edge_nodes(nodes)[0]
    for threshold in np.arange(subnetworks.LOWEST_THRESHOLD + step / 2, abs(z).max(), step):
        for passes in (z > threshold, z < -threshold):
            component = connected_components(to_matrices(passes))[1][first][passes]
            scores[passes] += np.bincount(component)[component] ** 0.5 * threshold**3 * step
    return scores


def test_scores_are_the_integral_over_thresholds():
    z = np.random.default_rng(0).normal(0, 1.6, 190).round(1)
    found = subnetworks.enhanced(z, *map(np.array, edge_nodes(20)), 20)
    np.testing.assert_allclose(found, scores_by_steps(z, 20, 0.01), rtol=1e-4)


def test_p_values_are_those_of_a_plain_freedman_lane_test():
    edges, scans = study()
    edges[scans["group"] == "patient", :4] *= 2.2
    found = compare(edges, scans, permutations=20_000).edges
    age, is_case = (scans["age"] - 40) / 10, scans["group"] == "patient"
    others = np.c_[pd.get_dummies(scans["site"]), age, age**2, scans["sex"] == "M"].astype(float)
    whole, values = np.c_[is_case, others], within_sites(edges, scans)
    fitted = others @ np.linalg.lstsq(others, values)[0]
    random, sites = np.random.default_rng(0), scans["site"].to_numpy()
    moved = np.argsort(sites + random.random((4000, len(sites))))[:, sites.argsort().argsort()]
    data = np.concatenate([[values], fitted + (values - fitted)[moved]])
    slopes = np.linalg.pinv(whole) @ data
    t = slopes[:, 0] / np.linalg.norm(data - whole @ slopes, axis=1)
    t /= np.sqrt(np.linalg.inv(whole.T @ whole)[0, 0])
    z = t * np.sqrt((len(scans) - others.shape[1]) / (t**2 + 1))
    np.testing.assert_allclose(found["z"], z[0], atol=0.03)
    np.testing.assert_allclose(found["p"], (abs(z) >= abs(z[0])).mean(0), atol=0.03)
    largest = abs(z).max(1, keepdims=True)
    np.testing.assert_allclose(found["p_fwe"], (largest >= abs(z[0])).mean(0), atol=0.03)
    ends = [np.array(nodes) for nodes in edge_nodes(6)]
    scores = np.array([subnetworks.enhanced(row, *ends, 6) for row in z])
    reached = (scores.max(1, keepdims=True) >= scores[0]).mean(0)
    np.testing.assert_allclose(found["p_network"], reached, atol=0.03)
    np.testing.assert_allclose(found["q"], stats.false_discovery_control(found["p"]))


def test_shuffles_keep_sites_people_and_families_together():
    random = np.random.default_rng(0)
    families = np.arange(80).repeat(random.integers(1, 4, 80))
    people = random.permutation(
        np.arange(len(families)).repeat(random.integers(1, 3, len(families)))
    )
    families = families[people]
    sites = (families + (random.random(len(people)) < 0.1)) % 2
    shuffles = Shuffles(sites, people, families)
    moved, signs = shuffles.draw(random, 600)
    assert (np.sort(moved) == np.arange(len(people))).all() and (sites[moved] == sites).all()
    for codes in (people, families):
        assert all(
            len(set(zip(codes, codes[row], strict=True))) == codes.max() + 1 for row in moved
        )
    assert (signs == signs[:, np.unique(families, return_index=True)[1]][:, families]).all()
    for place, sources in enumerate(moved.T):
        assert set(sources) == set(np.flatnonzero(shuffles.orbits == shuffles.orbits[place]))


@pytest.mark.parametrize("design", designs.DESIGNS.values())
def test_false_alarms_are_as_rare_as_they_should_be_and_effects_are_found(design):
    random = np.random.default_rng(1)
    scans = design(random)
    edges = designs.weights(random, scans, 1770)
    edges[:, :59] += 1
    edges[(scans["group"] == "patient").to_numpy(), :59] *= 4
    found = compare(edges, scans, permutations=199, family_column="family").edges
    null = found[59:].dropna(subset="p")
    assert 0.03 < (null["p"] <= 0.05).mean() < 0.07
    assert 0.93 < ((null["d_low"] < 0) & (null["d_high"] > 0)).mean() < 0.99
    assert (found["p_network"][:59] < 0.05).mean() > 0.5


def test_ignoring_families_gives_false_alarms():
    random = np.random.default_rng(1)
    scans = designs.families(random)
    assert (compare(designs.weights(random, scans, 435), scans).edges["p"] <= 0.05).mean() > 0.1


@pytest.mark.parametrize("kind", ["property", "correlation", "signed"])
def test_a_value_that_one_group_often_lacks_is_no_difference(kind):
    random = np.random.default_rng(0)
    scans = designs.people(random, 80, 2)
    is_case = (scans[["group"]] == "patient").to_numpy()
    edges = np.tanh(random.normal(1, 0.2, (80, 276)) + 0.6 * is_case * (np.arange(276) < 23))
    lacks = random.random(edges.shape) < np.where(is_case, 0.05, 0.4)
    lacks[:, -1] = is_case[:, 0]
    edges[lacks] = 0 if kind == "property" else np.nan
    found = compare(edges, scans, kind=kind).edges
    assert (found["p_network"][:23] < 0.05).all() and (found["p_fwe"][23:] < 0.05).sum() <= 1
    assert 0.85 < found["z"][23:].std() < 1.15 and abs(found["z"][23:].mean()) < 0.2
    assert found["people"][:-1].tolist() == (~lacks).sum(0)[:-1].tolist()
    assert found.iloc[-1].drop(["node_a", "node_b"]).isna().all()


def test_a_difference_that_motion_makes_goes_with_motion_in_the_model():
    edges, scans = study(120)
    moved = np.random.default_rng(1).gamma(4, 0.05, 120) + 0.15 * (scans["group"] == "patient")
    edges *= np.exp(10 * moved.to_numpy()[:, None])
    found = compare(edges, scans.assign(mean_fd=moved.mask(scans.index < 5)), measures="strength")
    for rows in (found.edges, found.nodes):
        assert (rows["p_fwe"] < 0.05).all() and (rows["p_fwe_motion"] > 0.05).all()


def test_planted_regions_come_out_on_top():
    simulation = simulate_cohort(nodes=30, repeat_share=0)
    hit, cohort = simulation.biology.patient < 0, simulation.cohort
    labels = cohort.nodes["label"]
    planted = set(labels[to_matrices(hit).sum(1) == 29])
    found = compare(cohort.matrices, cohort.scans, measures=None, labels=labels)
    strength = found.nodes[found.nodes["measure"] == "strength"]
    assert set(strength.nsmallest(len(planted), "z")["node"]) == planted
    (network,) = found.networks.to_dict("records")
    inside = found.edges["network"].notna()
    assert network["direction"] == "lower" and set(network["hubs"].split(", ")) <= planted
    assert network["edges"] == inside.sum() > 30 and hit[inside].mean() > 0.9
    assert found.adjusted_for == ["age", "age^2", "sex", "site"]


def test_subnetworks_of_opposite_directions_stay_apart():
    edges, scans = study(120, edges=45)
    change = np.zeros((10, 10))
    change[0, 1:4], change[0, 4:6], change[8, 9] = 3, -3, 3
    edges[scans["group"] == "patient"] *= np.exp(to_edges(change))
    networks = compare(edges, scans).networks
    found = networks[["network", "direction", "edges", "nodes"]].to_numpy().tolist()
    assert found == [[1, "higher", 3, 4], [2, "lower", 2, 3], [3, "higher", 1, 2]]


def test_a_sites_scale_and_the_order_of_scans_change_no_statistic():
    edges, scans = study()
    bent, order = edges ** (1 + scans[["site"]].to_numpy()), np.arange(len(edges))[::-1]
    z = compare(edges, scans).edges["z"]
    np.testing.assert_allclose(compare(bent[order], scans.iloc[order]).edges["z"], z)


def test_several_columns_can_name_the_site():
    edges, scans = study(sites=4)
    apart = scans.assign(site=scans["site"] // 2, scanner=scans["site"] % 2)
    found = compare(edges, apart, site=["site", "scanner"])
    np.testing.assert_allclose(found.edges["z"], compare(edges, scans).edges["z"])


def test_people_and_sites_may_be_in_the_index():
    scans = designs.unequal_scans(random := np.random.default_rng(0))
    edges = designs.weights(random, scans, 15)
    indexed = compare(edges, scans.set_index(["participant_id", "site"])).edges
    pd.testing.assert_frame_equal(indexed, compare(edges, scans).edges)
    assert (indexed["people"] == scans["participant_id"].nunique()).all()


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ({"site": "Site"}, "site='Site'"),
        ({"site": "SITE_ID"}, "site='SITE_ID'"),
        ({"participant_id": "Subject"}, "Rename it to 'participant_id'"),
    ],
)
def test_sites_and_people_under_other_names_are_not_ignored(names, words):
    scans = designs.unequal_scans(random := np.random.default_rng(0))
    with pytest.raises(UsageError, match=words):
        compare(designs.weights(random, scans, 15), scans.rename(columns=names))


def test_a_score_far_from_zero_keeps_its_ranks():
    edges, scans = study()
    far = compare(edges, scans.assign(score=scans["score"] + 2e7), "score").edges
    np.testing.assert_allclose(far["z"], compare(edges, scans, "score").edges["z"])


def test_a_model_may_preserve_groups_of_numbers_and_words():
    edges, scans = study()
    mixed = scans.assign(group=scans["group"].astype(object).replace("control", 0))
    found = []
    for table, term in ((scans, TERM), (mixed, "group=patient,0")):
        model = ComBat(preserve=["group"], accept=list(CHECKS)).fit(edges, covariates=table)
        found.append(compare(edges, table, term, model=model).edges["z"])
    np.testing.assert_allclose(*found)


def test_a_model_is_applied_blind_to_the_groups():
    edges, scans = study(120, 2, 190)
    scans = scans.assign(group=np.random.default_rng(0).permutation(scans["group"]))
    edges = np.where(scans[["site"]] == 0, 5 + edges / 100, edges)
    model = ComBat(preserve=["group"], accept=list(CHECKS)).fit(edges, covariates=scans)
    knowing = compare(model.transform(edges, covariates=scans), scans).edges
    assert (knowing["p_fwe"] < 0.05).sum() > 20
    assert compare(edges, scans, model=model).edges["p_fwe"].min() > 0.05


def test_results_do_not_depend_on_workers_or_the_disk(tmp_path):
    random = np.random.default_rng(0)
    scans = designs.unequal_scans(random)
    edges = designs.weights(random, scans, 45)
    on_disk = DiskArray.create(tmp_path, edges.shape)
    on_disk[:] = edges
    settings = {"permutations": 500, "measures": ["strength", "clustering"]}
    alone = compare(edges, scans, **settings)
    with using(nprocs=3):
        together = compare(on_disk, scans, **settings)
    for name in ("edges", "nodes", "networks"):
        pd.testing.assert_frame_equal(
            getattr(alone, name), getattr(together, name), check_exact=True
        )
    assert not compare(edges, scans, seed=1, **settings).edges["p"].equals(alone.edges["p"])


def test_each_edge_with_gaps_is_tested_as_if_those_scans_were_left_out():
    edges, scans = study(120, 2, 6)
    edges *= np.random.default_rng(0).random(edges.shape) < 0.8
    # Without its women, a site's column for sex says nothing.
    edges[(scans["site"] == 0) & (scans["sex"] == "F"), 0] = 0
    edges[:, 1:] += (edges[:, 1:] == 0) * (np.arange(1, 6) > 3)
    scans = scans.drop(columns="age")
    found = compare(edges, scans, kind="property").edges
    for edge, has in enumerate(edges.T > 0):
        alone = compare(edges[has], scans[has], kind="property").edges.loc[edge]
        np.testing.assert_allclose(*(list(r[["d_low", "z"]]) for r in (found.loc[edge], alone)))


def test_a_property_does_not_depend_on_workers_either(monkeypatch):
    monkeypatch.setattr("connharm.analyses.edges.comparison.FIT_BLOCK_VALUES", 1)
    edges, scans = study(edges=300)
    edges *= np.random.default_rng(0).random(edges.shape) < 0.8
    alone = compare(edges, scans, kind="property").edges
    with using(nprocs=2):
        together = compare(edges, scans, kind="property").edges
    pd.testing.assert_frame_equal(alone, together, check_exact=True)
    assert alone["p"].notna().all()


def test_memory_does_not_grow_with_the_permutations():
    edges, scans = study(edges=435)
    peaks = []
    for permutations in (256, 256, 10_000):
        tracemalloc.start()
        compare(edges, scans, permutations=permutations)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.05 * peaks[1]


def test_columns_that_are_absent_are_not_adjusted_for(caplog):
    edges, scans = study()
    edges[:, 0], edges[4:, 1] = 0, 0
    found = compare(edges, scans[["group"]])
    assert found.adjusted_for == [] and "no column 'site'" in caplog.text
    assert found.edges["p"].isna().tolist() == [True, True, *[False] * 13]
    assert compare(0 * edges, scans, measures=None).edges["p"].isna().all()


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"term": "group=patient"}, UsageError, "COLUMN=CASE,CONTROL"),
        ({"term": "group"}, UsageError, "Name the two to compare"),
        ({"term": "group=patient,contrl"}, UsageError, "'control'"),
        ({"term": "scor"}, UsageError, "'score'"),
        ({"term": "site"}, DataError, "cannot be told from"),
        ({"term": "site=0,1"}, DataError, "no site has both"),
        ({"site": "scanner"}, UsageError, "no such column"),
        ({"family_column": "site"}, DataError, "one family of each site"),
        ({"permutations": 10}, UsageError, "from 20"),
        ({"labels": "ab"}, DataError, "2 entries for 6 nodes"),
        ({"measures": ["modularity"]}, UsageError, "'strength'"),
        ({"kind": "correlation"}, DataError, "from -1 to 1"),
    ],
)
def test_bad_input_is_refused_with_its_remedy(settings, error, words):
    with pytest.raises(error, match=words):
        compare(*study(), **settings)


def test_the_command_line_tables_what_python_finds(tmp_path):
    cohort, output = small_cohort((24, 20), nodes=8, patient_share=0.5), tmp_path / "out"
    source = study_of(cohort, tmp_path)
    assert "--contrast" in stops(
        UsageError.exit_code, source, output, "group", "--permutations", 99
    )
    asked = "--contrast", TERM, "--clinical", "score", "--permutations", 99, "--consistency", 1
    run(source, output, "group", "--evaluation", "none", "--method", "gamma-glm", *asked)
    overview, edges = (read_table(output, name) for name in ("where", "whereedges"))
    keys = [[method, term] for method in ("none", "gamma-glm") for term in (TERM, "score")]
    assert overview[["method", "term"]].to_numpy().tolist() == keys
    assert (overview["permutations"] == 99).all() and overview["edges"].sum() == len(edges)
    for method, term in keys:
        written = read_edges(output, cohort, "thresholded" if method == "none" else method)
        found = compare(written, cohort.scans, term, labels=cohort.nodes["label"]).edges.dropna(
            subset="p"
        )
        rows = edges[(edges["method"] == method) & (edges["term"] == term)]
        assert rows["node_b"].tolist() == found["node_b"].tolist()
        np.testing.assert_allclose(rows[["d", "z", "p_fwe"]], found[["d", "z", "p_fwe"]], atol=1e-4)
    assert set(read_table(output, "wherenodes")["node"]) == set(cohort.nodes["label"])

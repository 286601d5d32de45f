"""A rerun removes and replaces only what connharm wrote, in whatever state the folder is."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.cohorts import ROOT
from tests.commands import QUICK, call, contents, matrix_files, model_of, results, run, stops

GROUP = "group/atlas-Desikan_meas-count"
SCAN = "sub-01/ses-1/dwi/sub-01_ses-1_atlas-Desikan_meas-count"
REFIT = ("group", *QUICK, "--reference-site", "B", "--density", "0.9")


@pytest.fixture
def released(tmp_path):
    """A study, and what connharm 0.1.0 wrote for it with these two commands.

    participant --participant-label 01 02 --nodes nodes.tsv
    group --evaluation none --method gamma-glm combat --clinical score
    """
    with tarfile.open(ROOT / "tests" / "data" / "outputs" / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "study", tmp_path / "out"


@pytest.fixture(params=["current", "without logs", "released"])
def finished(request):
    if request.param == "released":
        return request.getfixturevalue("released")
    study, out = map(request.getfixturevalue, ("study", "out"))
    run(study, out, "participant", "--participant-label", "01", "02")
    run(study, out, "group", "--evaluation", "none", "--method", "gamma-glm", "combat")
    if request.param == "without logs":
        shutil.rmtree(out / "logs")
    return study, out


def add_users_files(out):
    """Files of a user's own, and copies of ours under other names. Returns their hashes."""
    before = contents(out)
    for name in (
        f"{GROUP}_desc-mine_stats.tsv",
        f"{GROUP}_desc-contrast_stats.tsv",
        f"{GROUP}_desc-sites_stats.xlsx",
        f"{GROUP}_desc-consistency_mask.png",
        "group/figures/atlas-Desikan_meas-count_desc-scans_figure.pdf",
        "group/figures/atlas-Desikan_meas-count_desc-brainage_figure.svg",
        f"{SCAN}_desc-hurdleZ_relmat.tsv",
        f"{SCAN}_desc-covbat_relmat.tsv",
        f"{SCAN}_desc-gammaglm_relmat.h5",
        "sub-03_ses-1.html",
        "group/.mine.partial",
    ):
        (out / name).write_text("mine")
        os.utime(out / name, (0, 0))
    copies = [
        (f"{SCAN}_desc-gammaglm_relmat", f"{SCAN}_desc-{desc}_relmat", "tsv")
        for desc in ("kept", "hurdle")
    ]
    copies.append((f"{SCAN}_desc-thresholded_relmat", f"{SCAN}_desc-raw_relmat", "tsv"))
    copies.append((f"{GROUP}_desc-gammaglm_model", f"{GROUP}_desc-shared_model", "npz"))
    for ours, theirs, extension in copies:
        for ending in (extension, "json"):
            shutil.copy(out / f"{ours}.{ending}", out / f"{theirs}.{ending}")
    shutil.copy(out / f"{GROUP}_run.json", out / f"{GROUP}_desc-old_run.json")
    return dict(contents(out).items() - before.items())


def test_a_refit_removes_all_that_is_stale_and_none_of_the_users_files(finished, tmp_path):
    study, out = finished
    theirs = add_users_files(out)
    run(study, out, *REFIT)
    assert theirs.items() <= contents(out).items()
    nodes = [("--nodes", table) for table in out.glob("atlas-*_nodes.tsv")]
    run(study, tmp_path / "fresh", *REFIT, *sum(nodes, ()))
    ours = {name: value for name, value in results(out).items() if name not in theirs}
    assert ours == results(tmp_path / "fresh")

    run(study, out, "participant", "--participant-label", "01")
    run(study, out, *REFIT, "--exclude", "sub-01")
    assert theirs.items() <= contents(out).items()
    left = {path.relative_to(out).as_posix() for path in out.glob("sub-01*/*/*/*")}
    assert left <= theirs.keys() and not (out / "sub-01_ses-1.html").exists()


def test_a_released_folder_is_reported_on_and_guarded(released):
    study, out = released
    next(out.glob("group_*.html")).unlink()
    run(study, out, "group", "--reports-only")
    assert "remove 4 matrices" in stops(
        73, study, out, "group", *QUICK, "--participant-label", *(f"{n:02}" for n in range(3, 28))
    )
    run(study, out, "participant", "--participant-label", "01", "--density", "0.5")
    assert {path.name.split("_")[-1] for path in out.glob("group/**/*.*")} == {
        "model.json",
        "model.npz",
    }


def test_a_released_run_that_was_killed_is_finished(released):
    study, out = released
    sidecars = [matrix_files(out, desc, "json")[5] for desc in ("combat", "gamma-glm")]
    sidecars.append(matrix_files(out, "thresholded", "json")[9])
    for path in (*sidecars, *out.glob("group*.html"), *out.glob("group/figures/*")):
        path.unlink()
    (out / f"{GROUP}_run.json").unlink()
    run(study, out, "group", *QUICK)
    assert not matrix_files(out, "combat") and not list(out.glob("group/*clinical*"))


@pytest.mark.parametrize(
    ("name", "level"),
    [
        (f"{SCAN}_desc-gammaglm_relmat.tsv", "group"),
        (f"{GROUP}_desc-gammaglm_model.npz", "group"),
        (f"{GROUP}_desc-consistency_mask.tsv", "group"),
        ("group_atlas-Desikan_meas-count.html", "group"),
        ("sub-02_ses-1.html", "participant"),
        ("atlas-Desikan_nodes.tsv", "participant"),
    ],
)
def test_a_users_file_under_a_needed_name_stops_the_run(cohort, study, out, name, level):
    run(study, out, "participant", "--participant-label", "01")
    cohort.nodes.to_csv(study / "nodes.tsv", sep="\t", index=False)
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    message = stops(73, study, out, level, *QUICK, "--overwrite", "--nodes", study / "nodes.tsv")
    assert name in message and "Rename" in message


@pytest.mark.parametrize("name", ["desc-clinical_stats.tsv", "desc-clinical1_figure.svg"])
def test_a_users_file_under_the_name_of_an_analysis_is_not_replaced(study, out, name):
    run(study, out, "group", *QUICK)
    path = out / "group" / ("figures" * name.endswith("svg")) / f"atlas-Desikan_meas-count_{name}"
    path.write_text("mine")
    code, log = call(study, out, "group", *QUICK, "--clinical", "score")
    assert code == 73 and name in log and path.read_text() == "mine"


def edit_json(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields))
    return fields


def test_users_additions_to_the_root_files_stay(cohort, study, out):
    run(study, out, "group", *QUICK, "--exclude", "sub-09")
    ignored = (out / ".bidsignore").read_text().replace("*.html\n", "") + "# mine\nnotes/"
    (out / ".bidsignore").write_text(ignored)
    header, _, *rows = (out / "descriptions.tsv").read_text().splitlines()
    described = [f"{header}\tby", *(f"{row}\tthem" for row in rows), "desc-mine\tMy own.\tme"]
    (out / "descriptions.tsv").write_text("\n".join(described))
    header, *rows = (out / "participants.tsv").read_text().splitlines()
    notes = ["=1+1", "007", "", "NA", *["n/a"] * (len(rows) - 4)]
    people = [f"note\t{header}", *map("\t".join, zip(notes, rows, strict=True))]
    people.append("n/a\tsub-99\tconnectomes\tsub-99")
    (out / "participants.tsv").write_text("\r\n".join(people), encoding="utf-8-sig")

    def describe(fields):
        del fields["source_participant_id"]
        fields["note"] = {"Description": "Mine."}
        fields["source_dataset"]["Levels"] = {"connectomes": "Ours."}

    def credit(fields):
        fields |= {"Name": "My study", "Authors": ["A", "B"]}
        fields["GeneratedBy"][0]["CodeURL"] = "https://example.org/code"
        fields["GeneratedBy"].append({"Name": "Manual"})
        fields["SourceDatasets"][0]["Version"] = "2"
        fields["SourceDatasets"].append({"DOI": "10.0/x"})
        fields["DatasetLinks"]["atlas"] = "https://example.org/atlas"

    columns = edit_json(out / "participants.json", describe)
    description = edit_json(out / "dataset_description.json", credit)
    moved = study.rename(study.with_name("moved"))
    run(moved, out, "participant", "--participant-label", "09")
    run(moved, out, "group", *QUICK, "--exclude", "sub-02", "sub-06")

    assert (out / ".bidsignore").read_text() == f"*.html\n{ignored}\n"
    *kept, added = (out / "descriptions.tsv").read_text().splitlines()
    assert kept == described and added.startswith("desc-thresholded\t") and added.endswith("\tn/a")
    people[6:9] = [*people[7:9], "n/a\tsub-09\tconnectomes\tsub-09"]
    assert (out / "participants.tsv").read_text().splitlines() == people
    now = json.loads((out / "participants.json").read_text())
    assert now.pop("source_participant_id") and now == columns
    expected = json.dumps(description).replace(study.as_uri(), moved.as_uri())
    assert json.loads((out / "dataset_description.json").read_text()) == json.loads(expected)


@pytest.mark.parametrize(
    ("name", "text"),
    [("participants.json", '{"note": {},}'), ("participants.tsv", "participant_id,note\n")],
)
def test_a_root_file_that_cannot_be_added_to_is_left_alone(study, out, name, text):
    run(study, out, "participant", "--participant-label", "01")
    (out / name).write_text(text)
    assert name in stops(65, study, out, "group", *QUICK)


def annex(out):
    """Do what `datalad save` does: make each file a link to read-only content, locks included."""
    objects = out / ".git" / "annex" / "objects"
    objects.mkdir(parents=True)
    for number, path in enumerate([path for path in out.rglob("*") if path.is_file()]):
        path.rename(objects / str(number)).chmod(0o444)
        path.symlink_to(os.path.relpath(objects / str(number), path.parent))
    return objects


def test_a_folder_that_datalad_saved_is_rerun(study, out, tmp_path):
    run(study, out, "participant")
    run(study, out, "group", *QUICK)
    model = model_of(out).read_bytes()
    objects = annex(out)
    saved = contents(objects)
    assert (out / "logs" / ".root.lock").is_symlink()
    for folder in (out, tmp_path / "fresh"):
        run(study, folder, *REFIT)
    assert contents(objects) == saved
    assert {n: v for n, v in results(out).items() if not n.startswith(".git/")} == results(
        tmp_path / "fresh"
    )
    assert [path.read_bytes() for path in out.glob("logs/superseded/*")] == [model]


@pytest.mark.parametrize(
    "name", ["dataset_description.json", "participants.tsv", f"{SCAN}_desc-gammaglm_relmat.json"]
)
def test_what_datalad_has_not_fetched_is_not_taken_for_absent(study, out, name):
    run(study, out, "group", *QUICK)
    annex(out)
    (out / name).resolve().unlink()
    assert "datalad get" in stops(66, study, out, *REFIT)


@pytest.mark.parametrize("finished", ["current", "released"], indirect=True)
def test_a_refit_can_be_cut_off_again_and_again(finished, tmp_path, monkeypatch):
    """Each attempt gets a few changes further, in a folder that the one before left."""
    study, out = finished
    theirs, room = add_users_files(out), 0

    def limited(change):
        def changing(path, *arguments, **options):
            nonlocal room
            if not path.name.endswith(".partial") or change is replace:
                room -= os.path.lexists(path)
                if room < 0:
                    raise KeyboardInterrupt
            return change(path, *arguments, **options)

        return changing

    replace = Path.replace
    options = (*REFIT, "--exclude", "sub-04")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", limited(replace))
        patch.setattr(Path, "unlink", limited(Path.unlink))
        for steps in (1, 2, 15, 41, 7, 100, 90, 20, 33):
            room = steps
            code, log = call(study, out, *options)
            assert code == 130, log
            sidecars = [json.loads(p.read_text()) for p in out.glob("sub-*/**/*gammaglm*.json")]
            assert len({sidecar["FitID"] for sidecar in sidecars}) <= 1
    run(study, out, *options)
    nodes = [("--nodes", table) for table in out.glob("atlas-*_nodes.tsv")]
    run(study, tmp_path / "fresh", *options, *sum(nodes, ()))
    assert contents(out).items() >= theirs.items()
    assert {n: v for n, v in results(out).items() if n not in theirs} == results(tmp_path / "fresh")

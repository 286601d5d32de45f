import numpy as np
import pandas as pd
import pytest

from connharm.design.visits import follow_up


def two_visits(people=10, **columns):
    """Each column gives the two visits' values, which all people share."""
    table = {name: np.tile(values, people) for name, values in columns.items()}
    return pd.DataFrame({"participant_id": np.repeat(np.arange(people), 2), **table})


@pytest.mark.parametrize(
    ("columns", "time", "unit", "is_longitudinal"),
    [
        ({"age": [50, 52]}, [0, 2], "year", True),
        ({"age_months": [120, 144]}, [0, 2], "year", True),
        ({"age": [50, 50.02]}, [0, 0.02], "year", False),
        ({"age": [50, 50], "months_since_baseline": [18, 0]}, [1.5, 0], "year", True),
        ({"age": [50, 53], "Years_bl": [0, 2.5]}, [0, 2.5], "year", True),
        ({"age": [5, 6], "acq_time": ["1920-01-01T09:00", "1920-07-01"]}, [0, 0.5], "year", True),
        ({"age": [50, 52], "acq_time": ["1920-01-01", None]}, [0, 2], "year", True),
        ({"age": [50, 50], "session_id": ["ses-10", "ses-9"]}, [1, 0], "visit", False),
        ({"session_id": ["ses-post", "ses-pre"]}, [1, 0], "visit", True),
        ({"session_id": ["ses-2YearFollowUp", "ses-baselineYear1"]}, [2, 0], "year", True),
        ({"session_id": ["ses-1y", "ses-6mo"]}, [1, 0.5], "year", True),
        ({"session_id": ["ses-d0730", "ses-d0000"]}, [2, 0], "year", True),
        ({"session_id": ["ses-02A", "ses-00A"]}, [2, 0], "year", True),
        ({"session_id": ["ses-20200301", "ses-20180301"]}, [2, 0], "year", True),
        ({"session_id": ["ses-day2", "ses-day1"]}, [0.005, 0.003], "year", False),
        ({"session_id": ["ses-V06", "ses-BL"]}, [1, 0], "visit", True),
        ({"session_id": ["ses-followup", "ses-post"]}, [1, 0], "visit", True),
        ({"VISCODE": ["m24", "bl"]}, [2, 0], "year", True),
        ({"visit": ["followup", "baseline"]}, [1, 0], "visit", True),
        ({"EXAMDATE": ["2020-03-01", "2018-03-01"]}, [2, 0], "year", True),
        ({"session_id": [1, 2], "months_since_baseline": [None, 24]}, [0, 2], "year", True),
        ({"session_id": ["ses-prisma", "ses-trio"]}, [0, 1], "visit", False),
        ({"timepoint": [3, 1]}, [1, 0], "visit", False),
    ],
)  # fmt: skip
def test_time_comes_from_the_best_column(columns, time, unit, is_longitudinal):
    found = follow_up(two_visits(**columns))
    np.testing.assert_allclose(found.time, np.tile(time, 10), atol=0.005)
    assert (found.unit, found.is_longitudinal) == (unit, is_longitudinal)


@pytest.mark.parametrize(
    "clock",
    [{"acq_time": ["2018-01-01", "2020-01-01"]}, {"years_bl": [0.0, 2]}, {"age": [8.0, 10]}],
)
def test_a_missing_value_or_first_visit_takes_the_sessions_usual_time(clock):
    scans = two_visits(session_id=["ses-1", "ses-2"], **clock)
    scans.loc[[0, 3], list(clock)] = None
    scans = scans.drop(index=4)
    expected = 2 * (scans["session_id"] == "ses-2")
    np.testing.assert_allclose(follow_up(scans).time, expected, atol=0.005)


def test_a_few_birthdays_are_no_follow_up():
    scans = two_visits(age=[30, 30], session_id=["ses-1", "ses-2"])
    scans.loc[[1, 3, 5], "age"] = 31
    found = follow_up(scans)
    assert (found.source, found.is_longitudinal) == ("session_id", False)


def test_a_missed_visit_keeps_the_numbers_of_the_others():
    scans = pd.DataFrame(
        {
            "participant_id": [*"aaabbbcc"],
            "session_id": [f"ses-{wave}" for wave in "12312313"],
            "age": [10, 12, 14, 9, 11, 13, 8, 12],
        }
    )
    assert follow_up(scans).visit.tolist() == [0, 1, 2, 0, 1, 2, 0, 2]


def test_single_scans_and_runs_of_one_session_have_no_times():
    assert follow_up(pd.DataFrame({"age": [20, 30]})) is None
    assert follow_up(two_visits(age=[20, 20], session_id=["ses-1", "ses-1"])) is None

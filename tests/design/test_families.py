import numpy as np
import pandas as pd
import pytest

from connharm.design import people_of
from connharm.design.families import families_of
from connharm.errors import DataError, UsageError


def table(people, families):
    return pd.DataFrame({"participant_id": list(people), "family": families})


@pytest.mark.parametrize(
    ("people", "families", "codes"),
    [
        ("abcd", ["x", "y", "x", "y"], [0, 1, 0, 1]),
        ("abcdef", [None, np.nan, "", " N/A", "x", "x"], [0, 1, 2, 3, 4, 4]),
        ("abc", [np.nan] * 3, [0, 1, 2]),
        ("aabbc", [7.0, np.nan, np.nan, 7.0, np.nan], [0, 0, 0, 0, 1]),
        ("abbcd", ["x", "x", "y", "y", "z"], [0, 0, 0, 0, 1]),
        ("abc", ["b", None, None], [0, 1, 2]),
        ("abc", pd.Categorical(["x", "", "x"]), [0, 1, 0]),
    ],
)
def test_relatives_share_a_code_and_others_stand_alone(people, families, codes):
    assert families_of(table(people, families), "family").tolist() == codes


def test_without_a_column_each_person_is_a_family():
    scans = table("baab", ["x"] * 4)
    assert families_of(scans, None).tolist() == people_of(scans).tolist()


def test_a_wrong_name_and_a_doubtful_spelling_are_refused():
    with pytest.raises(UsageError, match="Did you mean 'family'"):
        families_of(table("ab", ["x", "y"]), "famly")
    with pytest.raises(DataError, match="differ only in case"):
        families_of(table("ab", ["F1", "f1"]), "family")

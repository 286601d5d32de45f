import numpy as np
import pandas as pd
import pytest

from connharm.design.motion import motion_column, motion_of

VALUES = np.linspace(0.05, 0.5, 10)


@pytest.mark.parametrize(
    "name",
    [
        *("mean_fd", "FD", "framewise_displacement", "meanFD", "fd_mean", "func_mean_fd"),
        *("relRMS", "restRelMeanRMSMotion", "Movement_RelativeRMS_mean", "mean_relative_rms"),
        *("qc_mot_rel", "head motion", "Mean FD (mm)", "mean_FD_Jenkinson"),
    ],
)
def test_the_usual_names_are_found(name):
    assert motion_column(pd.DataFrame({"age": VALUES, name: VALUES})) == name


@pytest.mark.parametrize("name", ["fd_perc", "max_fd", "emotion", "fdg", "motion_sickness", "rms"])
def test_other_names_are_not(name):
    assert motion_column(pd.DataFrame({name: VALUES})) is None


def test_displacement_comes_first_and_a_flag_is_no_measure():
    assert motion_column(pd.DataFrame({"motion": VALUES, "fd": VALUES})) == "fd"
    assert motion_column(pd.DataFrame({"motion": VALUES, "fd": VALUES > 0.2})) == "motion"


def test_words_and_codes_are_missing():
    found = motion_of(pd.DataFrame({"fd": ["0.2", "failed", "-9999", None]}), "fd")
    np.testing.assert_equal(found, [0.2, np.nan, np.nan, np.nan])

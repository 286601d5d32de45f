import numpy as np
import pytest

from connharm.wording import listed, number, percent


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (percent, 0.0001, "<0.1%"),
        (percent, 0.9999, ">99.9%"),
        (percent, 0.996, "99.6%"),
        (percent, 0.0426, "4.3%"),
        (percent, np.nan, "n/a"),
        (number, 1234567.8, "1,234,568"),
        (number, -0.012345, "−0.0123"),
        (number, 2e-9, "2e−09"),
        (listed, "ABC", "A, B and C"),
        (listed, "ABCDEFGHIJ", "A, B, C, D, E, F, G and 3 more"),
    ],
)
def test_wording(write, value, text):
    assert write(value) == text

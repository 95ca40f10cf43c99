"""The comparison that every other test rests on must be able to fail."""

import numpy as np
import pytest

from tests.conformance.comparison import assert_same_outputs

VALUES = np.array([[100, 0], [100, 0]], np.float32)
COUNTS = np.array([1_000_000], np.int64)
EXPECTED = {"values": VALUES, "counts": COUNTS}


def test_error_is_measured_against_the_largest_value():
    assert_same_outputs({**EXPECTED, "values": VALUES + 0.009}, EXPECTED)


@pytest.mark.parametrize(
    "actual",
    [
        pytest.param({**EXPECTED, "values": VALUES + 0.011}, id="too far"),
        pytest.param({**EXPECTED, "values": VALUES * np.nan}, id="not a number"),
        pytest.param(
            {**EXPECTED, "values": VALUES[:1]}, id="shape that would broadcast"
        ),
        pytest.param(
            {**EXPECTED, "values": VALUES.astype(np.float64)}, id="other type"
        ),
        pytest.param({**EXPECTED, "counts": COUNTS + 1}, id="integer off by one"),
        pytest.param({"counts": COUNTS, "values": VALUES}, id="other order"),
        pytest.param({"values": VALUES}, id="missing output"),
    ],
)
def test_difference_is_caught(actual):
    with pytest.raises(AssertionError):
        assert_same_outputs(actual, EXPECTED)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_oracle_must_be_finite(value):
    with pytest.raises(AssertionError, match="proves nothing"):
        assert_same_outputs({"values": VALUES}, {"values": VALUES + np.float32(value)})


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        pytest.param([-1e9, 20, 3], 20, id="one masked logit"),
        pytest.param([-1e9, -2e9, -10003, -9998, 20, 3], 20, id="mostly masks"),
        pytest.param([20, 3, -1e9], 1e9, id="the mask itself"),
        pytest.param([3000, -5000, 1, 2, 3, 4, 5, 6], 6, id="outliers"),
        pytest.param([0.99, 1e-9, 1e-12, 1e-20, 1e-30], 0.99, id="softmax"),
        pytest.param([5e4, -3e4, 0.01], 5e4, id="a sum that cancelled"),
    ],
)
def test_masks_and_outliers_do_not_set_the_scale(values, scale):
    expected = np.array(values, np.float32)
    error = np.zeros_like(expected)
    error[-1] = 1e-4 * scale
    assert_same_outputs({"y": expected + 0.9 * error}, {"y": expected})
    with pytest.raises(AssertionError):
        assert_same_outputs({"y": expected + 1.1 * error}, {"y": expected})

"""The comparisons that every other test leans on must be able to fail."""

import numpy as np
import pytest
from agreement import assert_agrees, assert_same_detections


def test_the_tolerance_follows_the_precision():
    want = np.linspace(1, 2, 100, dtype=np.float32)
    assert_agrees({"y": want * 1.01}, {"y": want}, "fp16")
    with pytest.raises(AssertionError, match="output 'y'.*relative error of 0.01"):
        assert_agrees({"y": want * 1.01}, {"y": want}, "fp32")


@pytest.mark.parametrize(
    ("got", "want"),
    [([np.nan], [1.0]), ([1.0], [np.inf]), ([1000], [1001]), ([[1.0]], [1.0]), ([0.01], [0.0])],
)
def test_what_never_agrees(got, want):
    with pytest.raises(AssertionError):
        assert_agrees(np.array(got), np.array(want), "fp16")


@pytest.mark.parametrize(
    "other",
    [([], [], []), ([[0, 0, 9, 9]], [0.9], [2]), ([[0, 0, 9, 8]], [0.9], [1])],
)
def test_a_detection_needs_a_twin_on_either_side(other):
    one = ([[0, 0, 9, 9]], [0.9], [1])
    assert_same_detections(one, [{"box": [0, 0, 9, 9.1], "score": 0.91, "class": 1}], 0.25)
    assert_same_detections(one, other, 0.88)
    for sides in ((one, other), (other, one)):
        with pytest.raises(AssertionError, match="has class"):
            assert_same_detections(*sides, 0.25)

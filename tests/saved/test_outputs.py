"""The comparison that the tests of saved models rely on."""

import pytest

from tests.saved.outputs import assert_outputs_close


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ("0 kg", "0.0000000000000035527136788 kg"),
        ("0", -3.5e-15),
        ("(1.50001, inf]", "(1.5, inf]"),
    ],
)
def test_decimals_in_text_are_compared_as_numbers(actual, expected):
    assert_outputs_close([actual], [expected], tolerance=1e-4)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ("0.1 kg", "0.0 kg"),
        ("-1.5 kg", "1.5 kg"),
        ("1.5 lb", "1.5 kg"),
        ("1.5 kg", "1.5 kg 2"),
        ("2139", "02139"),
        ("customer-100001", "customer-100000"),
        (None, "None"),
    ],
)
def test_other_differences_in_text_fail(actual, expected):
    with pytest.raises(AssertionError):
        assert_outputs_close([actual], [expected], tolerance=1e-4)

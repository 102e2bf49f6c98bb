"""The doctest option APPROX, for an example whose output depends on training."""

import doctest
import re
from decimal import Decimal
from itertools import permutations

APPROX = doctest.register_optionflag("APPROX")
RELATIVE_TOLERANCE = Decimal("0.03")
DECIMAL_NUMERAL = re.compile(r"-?\d+\.\d+")


def is_close(actual, expected):
    """Allow ``RELATIVE_TOLERANCE`` or one unit in the last digit, if that is more."""
    last_digit = Decimal(10) ** expected.as_tuple().exponent
    return abs(actual - expected) <= max(RELATIVE_TOLERANCE * abs(expected), last_digit)


def has_reversed_pair(actual_numbers, expected_numbers):
    """Return whether any two numbers are in the opposite of the expected order."""
    return any(
        expected_numbers[i] < expected_numbers[j]
        and actual_numbers[i] > actual_numbers[j]
        for i, j in permutations(range(len(expected_numbers)), 2)
    )


class ApproxOutputChecker(doctest.OutputChecker):
    """With APPROX, accepts decimals that are close and have the same ranking."""

    def check_output(self, want, got, optionflags):
        if not optionflags & APPROX:
            return super().check_output(want, got, optionflags)
        expected_numbers = [*map(Decimal, DECIMAL_NUMERAL.findall(want))]
        actual_numbers = [*map(Decimal, DECIMAL_NUMERAL.findall(got))]
        expected_text = DECIMAL_NUMERAL.sub("<decimal>", want)
        actual_text = DECIMAL_NUMERAL.sub("<decimal>", got)
        return (
            super().check_output(expected_text, actual_text, optionflags)
            and len(actual_numbers) == len(expected_numbers)
            and all(map(is_close, actual_numbers, expected_numbers))
            and not has_reversed_pair(actual_numbers, expected_numbers)
        )

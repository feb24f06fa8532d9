import numpy as np
import pytest

from equalbits import wire


@pytest.mark.parametrize("seed", range(40))
def test_packing_matches_a_string_of_digits_and_round_trips(seed):
    rng = np.random.default_rng(seed)
    widths = np.repeat(rng.integers(1, 63, 4), rng.integers(1, 4, 4)).tolist()
    fields = rng.integers(0, [2**width for width in widths], (rng.integers(1, 20), len(widths)))
    fields[0] = [2**width - 1 for width in widths]
    digits = "".join(format(value, f"0{width}b") for row in fields for value, width in zip(row, widths, strict=True))
    stream = wire.pack(fields, widths)
    assert stream.tobytes() == bytes(int(digits[n : n + 8].ljust(8, "0"), 2) for n in range(0, len(digits), 8))
    start, messages = rng.integers(len(fields)), wire.Messages(stream, widths, len(fields))
    assert np.array_equal(messages[:], fields)
    assert np.array_equal(messages[start : start + 3], fields[start : start + 3])


@pytest.mark.parametrize("value", [8, -1, 256, 2**40, 0.5, np.nan])
def test_a_value_that_its_field_cannot_hold_is_refused(value):
    with pytest.raises(ValueError, match="round-trip through a 3-bit field"):
        wire.pack(np.array([[1, value]]), [1, 3])


def test_identities_are_equal_exactly_for_equal_messages():
    bits = np.random.default_rng(0).integers(0, 2, (30, 11))[np.arange(90) % 30]
    found = wire.identities(bits)
    assert np.array_equal(found[:, None] == found, (bits[:, None] == bits).all(2))

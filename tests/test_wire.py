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


@pytest.mark.parametrize("seed", range(10))
def test_messages_that_stop_early_take_only_their_own_bits_and_round_trip(seed):
    rng = np.random.default_rng(seed)
    widths, counts = rng.integers(1, 12, 6).tolist(), rng.integers(0, 7, 21)
    fields = np.where(np.arange(6) < counts[:, None], rng.integers(0, [2**width for width in widths], (21, 6)), -1)
    digits = "".join(
        f"{value:0{width}b}" for row in fields for value, width in zip(row, widths, strict=True) if value >= 0
    )
    messages = wire.Messages.joined([wire.Messages.of(part, widths, varies=True) for part in (fields[:5], fields[5:])])
    assert "".join(map(str, np.unpackbits(messages.stream))) == digits + "0" * (-len(digits) % 8)
    assert messages.sizes.tolist() == [sum(widths[:count]) for count in counts]
    assert np.array_equal(messages[:], fields) and np.array_equal(messages[7:12], fields[7:12])


def test_a_length_alone_tells_messages_apart_and_a_gap_is_refused():
    zeros = wire.Messages.of(np.array([[0, -1], [0, 0], [-1, -1], [0, -1]]), [3, 3], varies=True)
    first, *others, last = wire.identities(zeros.bits())
    assert first == last and len({first, *others}) == 3
    with pytest.raises(ValueError, match="only the last fields"):
        wire.Messages.of(np.array([[-1, 2]]), [3, 3], varies=True)

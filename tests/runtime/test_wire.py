import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from mlmc_stream.core.errors import InputError, ModelError
from mlmc_stream.models.evaluate import evaluate
from mlmc_stream.runtime import wire
from tests.runtime.pools import batch_of, bind, bits


def carry(field):
    frame = wire.encode(field)
    assert wire.LENGTH.unpack_from(frame) == (len(frame) - wire.LENGTH.size,)
    return wire.decode(frame[wire.LENGTH.size :])[0]


@settings(derandomize=True, deadline=None)
@given(
    arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
    st.sampled_from([np.asarray, np.transpose, lambda array: np.atleast_1d(array)[::2]]),
    st.booleans(),
)
def test_an_array_keeps_its_bits_layout_and_writability(array, view, writeable):
    sent = view(array)
    sent.flags.writeable = writeable
    got = wire.unpack_array(carry(wire.pack_array(sent)))
    assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())
    assert (got.flags.fnc, got.flags.writeable) == (sent.flags.fnc, writeable)
    assert got.flags.aligned


@pytest.mark.parametrize("dtype", [object, [("field", float)]])
def test_arrays_that_are_more_than_bytes_are_refused(dtype):
    with pytest.raises(InputError, match="workers=0"):
        wire.pack_array(np.zeros(2, dtype))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 99), st.integers(1, 9)), max_size=8))
def test_any_mix_of_pieces_and_their_answers_arrive_in_order(pieces):
    binding = bind(lambda x: x)
    plain = batch_of(binding, 1.0)
    requests = [
        plain,
        batch_of(binding, 2.0),
        plain._replace(cross_rows=1),
        plain._replace(stream=plain.stream._replace(step=1)),
    ]
    sent = [requests[index].piece(offset, n) for index, offset, n in pieces]
    unpacked = wire.unpack_batches(carry(wire.pack_batches(sent, {binding: 7})), {7: binding})
    got = [batch for _, batch in unpacked]
    assert [batch[1:] for batch in got] == [batch[1:] for batch in sent]
    answers = wire.unpack_outcomes(carry(wire.pack_outcomes(list(map(evaluate, got)))))
    assert list(map(bits, answers)) == [bits(evaluate(batch)) for batch in sent]


def test_an_error_survives_text_that_is_not_unicode():
    error = ModelError("raised", 2, [0.5], np.int64(3), (1, 2), "file \udcff")
    (got,) = wire.unpack_outcomes(carry(wire.pack_outcomes([error])))
    assert (got.reason, got.level, got.x, got.n, got.key) == ("raised", 2, [0.5], 3, (1, 2))
    assert got.traceback == "file \\udcff"

"""Seeding and saving the streams that `_random.pxd` draws from."""

import numpy as np


cdef int seed_stream(Stream* stream, object rng) except -1:
    """Start a stream from whatever `numpy.random.default_rng` takes."""
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a generator, not {rng!r}: {error}") from None
    return restore_stream(stream, generator.integers(1, 2**64, 4, np.uint64))


cdef object stream_state(const Stream* stream):
    return np.array([stream.a, stream.b, stream.c, stream.d], np.uint64)


cdef int restore_stream(Stream* stream, object state) except -1:
    words = np.asarray(state)
    if words.dtype != np.uint64 or words.shape != (4,) or not words.any():
        raise ValueError(f"a random state is four uint64 words, not all zero; got {state!r}")
    stream.a, stream.b, stream.c, stream.d = words.tolist()
    return 0

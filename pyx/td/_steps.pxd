# A checked stream of steps, as the loops of prediction read it.
from libc.stdint cimport int64_t, uint8_t

from rlcore._common._platform cimport flat_int
from rlcore.td._encoder cimport Batch, Coder, Scratch


cdef struct Steps:
    int64_t n
    Batch states, next_states
    const double* rewards
    const uint8_t* terminated
    const uint8_t* truncated
    const Coder* coder
    const Scratch* scratch
    const Scratch* next_scratch
    double error  # of the last step that was tried


cdef inline flat_int ends_episode(const Steps* steps, int64_t t) noexcept nogil:
    return steps.terminated[t] | steps.truncated[t]

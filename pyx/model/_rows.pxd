cimport cython
from libc.stdint cimport int32_t, int64_t


cdef struct Model:
    int64_t n_states, n_pairs, n_entries
    const int64_t* first_pair
    const int64_t* first_entry
    const int32_t* columns
    const double* probabilities
    const double* rewards
    const int32_t* actions
    int64_t longest_row
    bint ascending


@cython.final
cdef class Rows:
    cdef Model model
    cdef readonly object first_pair, first_entry, columns, probabilities, rewards, actions


cdef inline int64_t action_of(const Model* model, int64_t state, int64_t pair) noexcept nogil:
    return pair - model.first_pair[state] if model.actions == NULL else model.actions[pair]


cdef inline int64_t column_of(const Model* model, int64_t pair, int64_t entry) noexcept nogil:
    return entry - model.first_entry[pair] if model.columns == NULL else model.columns[entry]

from libc.stdint cimport int64_t

from rlcore.td._chooser cimport Chooser


cdef class Controller(Chooser):
    cdef int64_t as_action(self, str name, object value) except -1

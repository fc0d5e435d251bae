from libc.stdint cimport int32_t, int64_t, uint8_t

from rlcore._common._runtime cimport Watch
from rlcore.model._rows cimport Model


cdef int64_t label_components(
    const Model* model, const uint8_t* keep, int32_t* labels, Watch watch
) except -1

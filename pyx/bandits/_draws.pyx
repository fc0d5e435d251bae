"""The table and the rare cases of the ziggurat in `_draws.pxd`."""

from libc.math cimport M_PI, copysign, erfc, exp, log, sqrt

from rlcore._common._random cimport Stream, uniform

# The start of the tail at which 256 layers of equal area exactly fill exp(-x^2 / 2).
cdef double TAIL = 3.6541528853610088
cdef double HEIGHTS[257]


cdef void stack_layers() noexcept:
    cdef double area = TAIL * exp(-0.5 * TAIL**2) + sqrt(M_PI / 2) * erfc(TAIL / sqrt(2))
    cdef int i
    EDGES[1], HEIGHTS[1] = TAIL, exp(-0.5 * TAIL**2)
    EDGES[0] = area / HEIGHTS[1]
    for i in range(1, 255):
        HEIGHTS[i + 1] = HEIGHTS[i] + area / EDGES[i]
        EDGES[i + 1] = sqrt(-2 * log(HEIGHTS[i + 1]))
    EDGES[256], HEIGHTS[256] = 0, 1


stack_layers()


cdef double normal_fringe(Stream* stream, int layer, double x) noexcept nogil:
    """Finish a draw that fell outside its layer's inner rectangle."""
    cdef double beyond, height
    if layer == 0:
        while True:
            beyond = exponential(stream) / TAIL
            if 2 * exponential(stream) > beyond * beyond:
                return copysign(TAIL + beyond, x)
    height = HEIGHTS[layer] + uniform(stream) * (HEIGHTS[layer + 1] - HEIGHTS[layer])
    return x if height < exp(-0.5 * x * x) else normal(stream)

# The Bernoulli Kullback-Leibler divergence, and its inverse. Arguments lie in [0, 1].
from libc.math cimport INFINITY, exp, expm1, fabs, log, sqrt


cdef inline double kl_term(double a, double b, double excess) noexcept nogil:
    """a ln(a / b) - (a - b), which is never negative. `excess` is a - b, before any rounding."""
    cdef double v, w
    if fabs(excess) < 0.1 * (a + b):
        # ln(a / b) = 2 atanh(v). The first term of its series cancels against a - b exactly.
        v = excess / (a + b)
        w = v * v
        return v * (excess + 2 * a * w * (
            (1.0 / 3 + w * (1.0 / 5)) + (w * w) * (1.0 / 7 + w * (1.0 / 9))
            + (w * w) * (w * w) * ((1.0 / 11 + w * (1.0 / 13)) + (w * w) * (1.0 / 15))
        ))
    if a == 0:
        return b
    if b < 1e-300:  # a / b could overflow
        return a * (log(a) - log(b)) - excess if b > 0 else INFINITY
    return a * log(a / b) - excess


cdef inline double kl(double x, double p) noexcept nogil:
    """KL(x || p), to a relative error near 1e-15: its two terms never cancel."""
    return kl_term(x, p, x - p) + kl_term(1 - x, 1 - p, p - x)


cdef inline double kl_ceiling(double x, double level) noexcept nogil:
    """A cheap upper bound on `kl_upper`, tight for a small level. It can exceed 1.

    KL(x || x + d) is the integral of (t - x) / (t (1 - t)), so by Jensen's inequality it is
    at least d^2 / (2 m (1 - m)), with m = x + 2 d / 3. This solves that quadratic for d.
    """
    cdef double root = sqrt(level), a = 1 + level * (8.0 / 9)
    cdef double b = root * (1 - 2 * x) * (2.0 / 3), c = 2 * x * (1 - x)
    cdef double radical = sqrt(b * b + a * c)
    return x + root * ((b + radical) / a if b >= 0 else c / (radical - b))


cdef inline double kl_upper(double x, double level) noexcept nogil:
    """The largest q with KL(x || q) <= level, to rounding; usually one or two Halley steps."""
    cdef double q, step, previous
    cdef int _
    if level <= 0:
        return x
    if x >= 1 or level > 40:
        return 1
    if x <= 0:
        return -expm1(-level)
    q = kl_ceiling(x, level)
    if 1 - q < 0.4 * (1 - x):
        # Near 1, dropping the term -x ln q from the divergence gives the closer upper bound.
        q = min(q, 1 - (1 - x) * exp((x * log(x) - level) / (1 - x)))
    # Convergence is cubic from these starts; the count only ends a dither in the last bit.
    for _ in range(8):
        if q <= x or q >= 1:
            break
        step = (kl(x, q) - level) / (q - x) * q * (1 - q)
        step /= 1 - 0.5 * (step / (q - x) * (x / q) + step / (1 - q))
        previous, q = q, q - step
        if fabs(step) <= 1e-5 * min(q - x, 1 - q) or q == previous:
            break
    return min(max(q, x), 1.0)

"""Gittins indices of Bernoulli arms, by calibration against a safe reward: the price.

One sweep back through the lattice of posteriors solves the problem of continuing or quitting
at one price, for every state at once. A state's gain from continuing is convex in the price,
falls at the rate of its discounted time, and is 0 at its index. So a sweep gives each state a
lower bound (where the tangent meets 0), and two sweeps give an upper one (the chord). States
are split about each price, as in quicksort, until their bounds meet.

The lower bound is returned. The index exceeds it by at most tol: half of that is the gap
between the bounds, a quarter comes from ending the lattice, and a quarter from its band.
"""

cimport numpy as cnp
from cython.parallel cimport prange
from libc.math cimport INFINITY, ceil, fabs, floor, log, log1p, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from rlcore._common._arrays cimport doubles, empty, longs, zeros
from rlcore._common._platform cimport flat_void, thread_number, wide_void
from rlcore._common._runtime cimport Watch, thread_count

cnp.import_array()

cdef enum:
    LANES = 8
    MARGIN = 4 * LANES
    LONGEST_SHARED = 100_000  # layers: a thread that cannot see Ctrl-C must finish soon

cdef struct Terms:
    double discount, tol
    int64_t capacity  # the most layers in one sweep
    int64_t done

cdef struct Request:
    int64_t wins, depth, place  # its prior is the segment's, plus `depth` pulls
    double guess, low, high
    double under, under_gain, over, over_gain  # the nearest prices tried on either side

cdef struct Segment:
    int64_t start, stop  # requests on one lattice, deepest first
    double a, n  # the lattice's origin is Beta(a, n - a)

cdef struct Band:
    # One layer. With fewer than `first` wins one quits, and with more than `last` one never does.
    double* values
    double* times
    int64_t first, last, origin


cdef int64_t layers_needed(const Terms* terms, double n) noexcept nogil:
    """How far to look past Beta(a, n - a), so that what is learned later is worth under tol / 4.

    Per unit of time, that is at most half the standard deviation of the posterior mean to come.
    """
    cdef double horizon = 1 / (1 - terms.discount), layers = 0, worth
    # The map falls, so its odd iterates lie above its fixed point.
    for _ in range(3):
        worth = sqrt(horizon / ((n + layers + 1) * (n + layers + horizon))) / 4
        layers = max(1, ceil(log1p(4 * worth / terms.tol) / -log(terms.discount)))
    return <int64_t>layers


cdef inline flat_void step_back(
    double* values, double* times, int count, double wins, double share, double price, double alpha
) noexcept nogil:
    cdef double mean, gain, time
    cdef int i
    # Whole vectors only: what is written past the band is never used.
    for i in range((count + LANES - 1) & -LANES):
        mean = (wins + i) * share
        gain = mean - price + alpha * (values[i] + mean * (values[i + 1] - values[i]))
        time = 1 + alpha * (times[i] + mean * (times[i + 1] - times[i]))
        values[i], times[i] = gain if gain > 0 else 0, time if gain > 0 else 0


cdef inline flat_void look_up(
    const Band* band, int64_t wins, double surplus, double horizon, double* value, double* time
) noexcept nogil:
    if wins < band.first:
        value[0] = time[0] = 0
    elif wins > band.last:
        value[0], time[0] = surplus * horizon, horizon
    else:
        value[0], time[0] = band.values[wins - band.origin], band.times[wins - band.origin]


cdef inline flat_void tighten(
    Request* request, const Band* band, const Segment* lattice, double price, double alpha
) noexcept nogil:
    """Improve a request's bounds from the layer after its own."""
    cdef double a = lattice.a + request.wins, n = lattice.n + request.depth
    cdef double mean = a / n, horizon = 1 / (1 - alpha)
    cdef double[2] value, time
    cdef int won
    for won in range(2):
        look_up(
            band, request.wins + won, (a + won) / (n + 1) - price, horizon, value + won, time + won
        )
    cdef double gain = mean - price + alpha * (value[0] + mean * (value[1] - value[0]))
    cdef double duration = 1 + alpha * (time[0] + mean * (time[1] - time[0]))
    request.low = max(request.low, price + gain / duration)
    if gain > 0:
        request.under, request.under_gain = price, gain
    else:
        request.over, request.over_gain = price, gain
    request.high = request.over
    if request.under_gain > 0 and request.over_gain < 0:
        request.high += (
            (request.over - request.under) * request.over_gain
            / (request.under_gain - request.over_gain)
        )


cdef wide_void sweep(
    const Terms* terms,
    const Segment* lattice,
    Request* requests,
    int64_t count,
    int64_t depth,
    double price,
    double* work,
    Watch watch,
) noexcept nogil:
    """Go back from the layer at `depth` to the last of the requests."""
    cdef int64_t k, fewest_wins = requests.wins, fewest_losses = requests.depth - requests.wins
    for k in range(1, count):
        fewest_wins = min(fewest_wins, requests[k].wins)
        fewest_losses = min(fewest_losses, requests[k].depth - requests[k].wins)
    cdef double alpha = terms.discount, horizon = 1 / (1 - alpha), a = lattice.a, surplus
    cdef double share = 1 / (lattice.n + depth), negligible = terms.tol / 4
    cdef int64_t origin, first, last = <int64_t>floor(price * (lattice.n + depth) - a)
    last = min(max(last, fewest_wins - 1), depth - fewest_losses)
    first, origin = last + 1, last - terms.capacity - 1
    cdef double* values = work
    cdef double* times = work + terms.capacity + MARGIN
    cdef Band band
    cdef bint polls = thread_number() == 0
    k = 0
    while True:
        depth -= 1
        while requests[k].depth == depth:
            band = Band(values, times, first, last, origin)
            tighten(requests + k, &band, lattice, price, alpha)
            k += 1
            if k == count:
                return
        values[first - 1 - origin] = times[first - 1 - origin] = 0
        values[last + 1 - origin] = ((a + (last + 1)) * share - price) * horizon
        times[last + 1 - origin] = horizon
        first, last = max(first - 1, fewest_wins), min(last, depth - fewest_losses)
        share = 1 / (lattice.n + depth)
        step_back(
            values + (first - origin), times + (first - origin), last + 1 - first,
            a + first, share, price, alpha,
        )
        while first <= last and values[first - origin] == 0:
            first += 1
        while first <= last:
            surplus = ((a + last) * share - price) * horizon
            if surplus <= 0 or values[last - origin] - surplus > negligible:
                break
            last -= 1
        if watch is None:
            continue
        if watch.stopped or (polls and watch.interrupted(16 + last - first, terms.done)):
            return


cdef inline double estimate(const Request* request) noexcept nogil:
    return request.guess if request.low < request.guess < request.high else request.low


cdef double choose_price(const Terms* terms, Request* requests, int64_t count) noexcept nogil:
    """Just above a central request's estimate, so that it is settled or takes a Newton step."""
    cdef int64_t k
    cdef double centre = 0
    cdef Request* chosen = requests
    for k in range(count):
        centre += estimate(requests + k) / count
    for k in range(1, count):
        if fabs(estimate(requests + k) - centre) < fabs(estimate(chosen) - centre):
            chosen = requests + k
    centre, chosen.guess = estimate(chosen), -1
    return centre + 0.49 * terms.tol


cdef void refine(
    const Terms* terms,
    const Segment* segment,
    Request* requests,
    Request* spare,
    Segment* halves,
    double* indices,
    double* work,
    Watch watch,
) noexcept nogil:
    """Try one price, write out the requests that it settles, and split the rest about it."""
    cdef int64_t k, depth, first = segment.start, stop = segment.stop, kept = first, moved = first
    cdef double price = choose_price(terms, requests + first, stop - first)
    cdef int64_t layers
    while first < stop:
        layers = layers_needed(terms, segment.n + requests[first].depth)
        depth, k = requests[first].depth + layers, first + 1
        # One sweep serves the requests until starting a new one is cheaper.
        while k < stop and depth - requests[k].depth <= terms.capacity:
            if requests[k - 1].depth - requests[k].depth > layers:
                break
            k += 1
        sweep(terms, segment, requests + first, k - first, depth, price, work, watch)
        first = k
    for k in range(segment.start, stop):
        if requests[k].high - requests[k].low <= terms.tol / 2:
            indices[requests[k].place] = requests[k].low
        elif requests[k].over == price:
            requests[kept] = requests[k]
            kept += 1
        else:
            spare[moved] = requests[k]
            moved += 1
    moved -= segment.start
    memcpy(requests + kept, spare + segment.start, moved * sizeof(Request))
    halves[0] = Segment(segment.start, kept, segment.a, segment.n)
    halves[1] = Segment(kept, kept + moved, segment.a, segment.n)


cdef Request open_request(
    const Terms* terms, const Segment* lattice, int64_t wins, int64_t depth, int64_t place
) noexcept nogil:
    cdef double n = lattice.n + depth, mean = (lattice.a + wins) / n
    # A rough fit to the normal arm's index. It only says where to look first.
    cdef double bonus = mean * (1 - mean) / (n + 1) * log1p(1 / ((n + 1) * (1 - terms.discount)))
    return Request(wins, depth, place, mean + sqrt(bonus / 3), mean, 1, 0, 0, INFINITY, 0)


cdef Terms make_terms(double discount, double tol) noexcept nogil:
    cdef Terms terms = Terms(discount, tol, 0, 0)
    terms.capacity = 4 * layers_needed(&terms, 0) + 1000
    return terms


cdef int64_t work_size(double discount, double tol) noexcept nogil:
    """How many doubles of scratch one thread needs."""
    return 2 * (make_terms(discount, tol).capacity + MARGIN)


cdef double beta_index(
    double a, double b, double discount, double tol, double* work
) noexcept nogil:
    """The index of Beta(a, b), which is never below its mean."""
    cdef Terms terms = make_terms(discount, tol)
    cdef Segment segment = Segment(0, 1, a, a + b)
    cdef Segment[2] halves
    cdef Request spare, request = open_request(&terms, &segment, 0, 0, 0)
    cdef double index = -1
    while index < 0:
        refine(&terms, &segment, &request, &spare, halves, &index, work, None)
    return index


cdef inline void* room(list owner, int64_t n_bytes) except NULL:
    owner.append(empty(n_bytes // 8 + 1, cnp.NPY_FLOAT64))
    return cnp.PyArray_DATA(owner[len(owner) - 1])


def beta_indices(
    origin_a, origin_b, wins, losses, double discount, double tol, Watch watch not None
):
    """The indices of Beta(origin_a + wins, origin_b + losses).

    States with one origin must be adjacent, in falling order of wins + losses.
    """
    cdef int64_t k, size = len(wins), count = 0, scratch = work_size(discount, tol)
    cdef const double* a = doubles(origin_a, size)
    cdef const double* b = doubles(origin_b, size)
    cdef const int64_t* won = longs(wins, size)
    cdef const int64_t* lost = longs(losses, size)
    cdef Terms terms = make_terms(discount, tol)
    cdef int threads = thread_count(size, 2) if terms.capacity < LONGEST_SHARED else 1
    result, work = empty(size, cnp.NPY_FLOAT64), zeros(threads * scratch, cnp.NPY_FLOAT64)
    cdef double* indices = doubles(result, size)
    cdef double* works = doubles(work, threads * scratch)
    cdef list owner = []
    cdef Request* requests = <Request*>room(owner, 2 * size * sizeof(Request))
    cdef Segment* segments = <Segment*>room(owner, 3 * size * sizeof(Segment))
    cdef Segment* halves = segments + size
    for k in range(size):
        if k == 0 or a[k] != a[k - 1] or b[k] != b[k - 1]:
            segments[count] = Segment(k, k, a[k], a[k] + b[k])
            count += 1
        segments[count - 1].stop += 1
        requests[k] = open_request(&terms, segments + count - 1, won[k], won[k] + lost[k], k)
    cdef int64_t n_halves
    with nogil:
        while count and not watch.stopped:
            for k in prange(count, num_threads=threads, schedule="dynamic"):
                if not watch.stopped:
                    refine(
                        &terms, segments + k, requests, requests + size, halves + 2 * k,
                        indices, works + thread_number() * scratch, watch,
                    )
            n_halves, count, terms.done = 0 if watch.stopped else 2 * count, 0, size
            for k in range(n_halves):
                if halves[k].start < halves[k].stop:
                    segments[count] = halves[k]
                    terms.done -= halves[k].stop - halves[k].start
                    count += 1
    return result

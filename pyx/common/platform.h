/* What differs between compilers and processors. All other code is Cython. */
#ifndef RLCORE_PLATFORM_H
#define RLCORE_PLATFORM_H

#include <stdint.h>
#include <time.h>

/* One portable binary: the loader picks the widest version that the processor runs. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__)
#define RL_WIDE __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define RL_WIDE
#endif
#define RL_FLAT __attribute__((always_inline))

#define RL_APART __restrict
typedef double rl_four __attribute__((vector_size(32)));
typedef double rl_two __attribute__((vector_size(16)));

#define rl_prefetch(address) __builtin_prefetch(address)
#define rl_unlikely(condition) __builtin_expect(!!(condition), 0)
#define rl_high_product(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
#define rl_lowest_bit(word) __builtin_ctzll(word)

#ifdef _OPENMP
#include <omp.h>
#define rl_max_threads() omp_get_max_threads()
#define rl_thread_number() omp_get_thread_num()
#define rl_set_threads(count) omp_set_num_threads(count)
#else
#define rl_max_threads() 1
#define rl_thread_number() 0
#define rl_set_threads(count) ((void)(count))
#endif

static inline double rl_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

#endif

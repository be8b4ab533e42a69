// Shared by the workloads: burning a known amount of CPU time, and printing what they measured.
#pragma once
#include <stdio.h>
#include <time.h>

// Keeps a function a frame of its own, under its own name.
#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
#define INLINE static inline __attribute__((always_inline))
// After a call, keeps it from becoming a jump.
#define NO_TAIL_CALL() __asm__ volatile("")
#define MS 1000000LL

INLINE long long clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

INLINE long long wall_ns(void) { return clock_ns(CLOCK_MONOTONIC); }
INLINE long long cpu_ns(void) { return clock_ns(CLOCK_THREAD_CPUTIME_ID); }

// Burns this much CPU time in the calling function, and returns how much it really took.
INLINE long long spin(long long ns) {
    long long start = cpu_ns(), took;
    do {
        for (int i = 0; i < 300000; i++) __asm__ volatile("");
    } while ((took = cpu_ns() - start) < ns);
    return took;
}

INLINE void figure(const char *name, long long value) {
    printf("%s %lld\n", name, value);
    fflush(stdout);
}

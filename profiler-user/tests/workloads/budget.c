// Spins for one second of CPU time, in ten rounds. -DEXTRA_MS=N makes `parse` slower by N ms in all.
#include "spin.h"

#ifndef EXTRA_MS
#define EXTRA_MS 0
#endif

// A macro, so that the time is each function's own and not that of an inlined one.
#define BURN(ns)                                               \
    for (long long start = cpu_ns(); cpu_ns() - start < (ns);) \
        for (int i = 0; i < 300000; i++) __asm__ volatile("")

FRAME void parse(void) { BURN(30 * MS + EXTRA_MS * MS / 10); }
FRAME void solve(void) { BURN(50 * MS); }
FRAME void print(void) { BURN(20 * MS); }

int main(void) {
    for (int round = 0; round < 10; round++) {
        parse();
        solve();
        print();
    }
}

// Spends its time on one known line, in a function that is inlined into a static one.
// The argument is for how many milliseconds.
#include <stdlib.h>

#include "spin.h"

#ifndef OUTER
#define OUTER outer
#endif

INLINE void inner(void) {
    for (int i = 0; i < 1000000; i++) __asm__ volatile("");  // line of inner
}

#ifdef WITH_UNUSED
// The linker drops it and leaves its DWARF at address 0, from where it reaches over the real code.
void unused(void) { __asm__ volatile(".fill 20000, 1, 0x90"); }  // line of unused
#endif

// Comes just before the hot function, and never runs.
FRAME void neighbour(void) { puts("never"); }

static FRAME void OUTER(long long ns) {
    while (cpu_ns() < ns) {
        inner();  // line of outer
    }
}

int main(int argc, char **argv) {
    figure("ready", 1);
    OUTER((argc > 1 ? atoll(argv[1]) : 100) * MS);
    return 0;
}

// Built three times and linked: with -DPART=left and -DPART=right, each of which has a static `step` that burns
// BURN_MS of CPU time, and with no PART for `main`.
#include "spin.h"

#ifdef PART
static FRAME void step(void) {
    for (long long start = cpu_ns(); cpu_ns() - start < BURN_MS * MS;)
        for (int i = 0; i < 300000; i++) __asm__ volatile("");
}

void PART(void) {
    step();
    NO_TAIL_CALL();
}
#else
void left(void), right(void);

int main(void) {
    left();
    right();
    return 0;
}
#endif

// Spins for one second of CPU time, in ten rounds. -DEXTRA_MS=N makes `parse` slower by N ms in all.
#include "spin.h"

#ifndef EXTRA_MS
#define EXTRA_MS 0
#endif

FRAME void parse(void) { spin(30 * MS + EXTRA_MS * MS / 10); }
FRAME void solve(void) { spin(50 * MS); }
FRAME void print(void) { spin(20 * MS); }

int main(void) {
    for (int round = 0; round < 10; round++) {
        parse();
        solve();
        print();
    }
}

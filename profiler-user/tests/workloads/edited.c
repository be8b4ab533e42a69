// Two functions of known length. The flags stand for edits: -DLATER moves every line down, -DSPACED also moves the
// lines inside a function apart, -DPARSE=NAME renames one, and -DPARSE_MS=N changes its time.
#include "spin.h"

#ifndef PARSE
#define PARSE parse
#endif
#ifndef PARSE_MS
#define PARSE_MS 300
#endif
#define BURN(ns)                                               \
    for (long long start = cpu_ns(); cpu_ns() - start < (ns);) \
        for (int i = 0; i < 300000; i++) __asm__ volatile("")

#ifdef LATER
#line 117
#endif
FRAME void PARSE(void) { BURN(PARSE_MS * MS); }

FRAME void solve(void) {
    BURN(200 * MS);
#ifdef SPACED
#line 130
#endif
    BURN(100 * MS);
}

int main(void) {
    PARSE();
    solve();
}

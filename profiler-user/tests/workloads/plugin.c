// Built twice, with another NAME and another FRAME_BYTES, so that one's unwind table is wrong for the other.
#include "spin.h"

static FRAME long long NAME(void) {
    volatile char locals[FRAME_BYTES];
    locals[0] = 0;
    return spin(500 * MS) + locals[0];
}

long long entry(void) { return NAME() + 1; }

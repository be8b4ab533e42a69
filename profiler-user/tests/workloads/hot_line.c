// Nearly all of the time goes to one line of an inlined function. The tests find lines by their comments.
#include "spin.h"

INLINE unsigned long scramble(unsigned long value, unsigned long divisor) {
    for (int i = 0; i < 20000; i++) value = ~value / divisor * 2654435761u; // the hot line
    return value;
}

FRAME unsigned long work(unsigned long value, unsigned long divisor) {
    for (int i = 0; i < 2000; i++) value = ~value / divisor * 40503u; // a warm line, with <b>markup</b>
    value = scramble(value, divisor); // the inlined call
    return value + 1;
}

int main(int count, char **unused) {
    unsigned long value = 1;
    // The clock is a system call, which other tests' hooks slow down. On a fast CPU, a call of `work` is too short for that.
    for (long long start = cpu_ns(), turn = 1; turn % 32 != 0 || cpu_ns() - start < 400 * MS; turn++) {
        value = work(value, count + 6); // the real call
    }
    figure("value", value >> 1);
}

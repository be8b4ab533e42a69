// Spends 200 ms of CPU time in the kernel, and as much in its own code.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include "spin.h"

FRAME void copy(void) {
    static char block[1 << 18];
    int zeros = open("/dev/zero", O_RDONLY);
    for (long long end = cpu_ns() + 200 * MS; cpu_ns() < end;)
        if (read(zeros, block, sizeof block) < 0) abort();
}

FRAME void compute(void) { spin(200 * MS); }

int main(void) {
    copy();
    compute();
    NO_TAIL_CALL();
}

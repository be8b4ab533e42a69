// Takes page faults as fast as it can, 50 frames deep, for argv[1] seconds, and prints how many.
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "spin.h"

#define BYTES (1 << 20)

static FRAME void storm(int depth, long long end) {
    if (depth > 0) {
        storm(depth - 1, end);
        NO_TAIL_CALL();
        return;
    }
    char *pages = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    while (wall_ns() < end) {
        for (int offset = 0; offset < BYTES; offset += 4096) ((volatile char *)pages)[offset] = 1;
        madvise(pages, BYTES, MADV_DONTNEED);
    }
}

int main(int argc, char **argv) {
    storm(50, wall_ns() + atol(argv[1]) * 1000 * MS);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    figure("faults", usage.ru_minflt + usage.ru_majflt);
}

// Runs for argv[1] ms of CPU time, part of it in system calls.
#include <stdlib.h>

#include "spin.h"

static FRAME void work(long long ns) {
    for (long long end = cpu_ns() + ns; cpu_ns() < end;)
        for (int i = 0; i < 1000; i++) __asm__ volatile("");
}

int main(int argc, char **argv) {
    figure("started", argc);
    work(atoll(argv[1]) * MS);
    NO_TAIL_CALL();
}

// For each number on standard input, two threads on one CPU pass a byte to and fro that many times.
// It answers with their CPU time for each pass, which is one context switch.
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

static int there[2], back[2];

static void *answer(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) {}
    return unused;
}

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    pthread_t partner;
    if (sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back)) abort();
    if (pthread_create(&partner, NULL, answer, NULL)) abort();

    for (long trips; scanf("%ld", &trips) == 1;) {
        long long start = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
        char byte = 0;
        for (long trip = 0; trip < trips; trip++)
            if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) abort();
        printf("%f\n", (clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start) / (2.0 * trips));
        fflush(stdout);
    }
}

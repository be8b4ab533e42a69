// Keeps every CPU busy for argv[1] seconds with a thread pinned to it, and prints each thread's CPU time.
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "spin.h"

static long long end;

static void *keep_busy(void *cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((long)cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one)) abort();
    while (wall_ns() < end) spin(MS);
    printf("cpu%ld %lld\n", (long)cpu, cpu_ns());
    return NULL;
}

int main(int argc, char **argv) {
    end = wall_ns() + atol(argv[1]) * 1000 * MS;
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    static pthread_t threads[CPU_SETSIZE];
    int count = 0;
    for (long cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && pthread_create(&threads[count++], NULL, keep_busy, (void *)cpu)) abort();
    while (count > 0) pthread_join(threads[--count], NULL);
}

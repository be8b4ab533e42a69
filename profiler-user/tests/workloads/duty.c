// Keeps the CPUs mostly idle, and says how much CPU time `work` took.
// usage: duty bursts N    N bursts of 5 ms, each followed by 45 ms of sleep
//        duty threads N   N threads of 2 ms, one after the other
//        duty hold 0      takes every hardware counter of every CPU, and waits
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

static long long in_work;

FRAME void *work(void *milliseconds) {
    in_work += spin((long)milliseconds * MS);
    return NULL;
}

// A pinned event that gets no counter reads as empty.
static void hold_counters(int cpu) {
    struct perf_event_attr cycles = {.type = PERF_TYPE_HARDWARE, .size = sizeof cycles, .pinned = 1};
    long long count;
    int event;
    while ((event = syscall(SYS_perf_event_open, &cycles, -1, cpu, -1, 0)) >= 0 && read(event, &count, sizeof count) > 0) {}
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "hold")) {
        for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); cpu++) hold_counters(cpu);
        figure("held", 1);
        pause();
    }
    for (int left = atoi(argv[2]); left > 0; left--) {
        pthread_t thread;
        if (!strcmp(argv[1], "bursts")) work((void *)5), usleep(45000);
        else if (pthread_create(&thread, NULL, work, (void *)2) || pthread_join(thread, NULL)) abort();
    }
    figure("work", in_work);
}

// Two threads share a CPU. One makes system calls without a break; the other keeps waking and preempting it,
// at times inside the profiler's hook, and then makes calls of its own.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "spin.h"

static atomic_int done;

static void *busy(void *unused) {
    while (!done) syscall(SYS_getuid);
    return NULL;
}

int main(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    pthread_t other;
    pthread_create(&other, NULL, busy, NULL);
    pthread_setschedparam(other, SCHED_IDLE, &(struct sched_param){0});
    int calls = 0;
    for (; calls < 300; calls++) usleep(200), syscall(SYS_getppid);
    done = 1;
    figure("calls", calls);
}

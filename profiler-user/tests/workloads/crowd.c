// Many threads that wait. Each measures its own wait and its own CPU time.
// usage: crowd barrier|stalled-barrier|sleepers THREADS
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "spin.h"

static pthread_barrier_t gate;
static atomic_llong arrived, waited, ran;

FRAME void at_the_gate(void) {
    long long start = wall_ns();
    arrived++;
    pthread_barrier_wait(&gate);
    waited += wall_ns() - start;
}

FRAME void naps(void) {
    long long start = wall_ns();
    for (int i = 0; i < 10; i++) usleep(100000);
    waited += wall_ns() - start;
}

static void *member(void *wait) {
    pthread_setname_np(pthread_self(), "member");
    ((void (*)(void))wait)();
    ran += cpu_ns();
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[2]), has_gate = strcmp(argv[1], "sleepers"), stalls = !strcmp(argv[1], "stalled-barrier");
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_barrier_init(&gate, NULL, count + 1);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, member, has_gate ? at_the_gate : naps)) abort();
    if (has_gate) {
        while (arrived < count) usleep(1000);
        usleep(300000);
        // The profiler is its parent. While that is stopped, nothing empties the rings.
        if (stalls) kill(getppid(), SIGSTOP);
        pthread_barrier_wait(&gate);
    }
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    if (stalls) kill(getppid(), SIGCONT);
    figure("waited", waited);
    figure("ran", ran);
}

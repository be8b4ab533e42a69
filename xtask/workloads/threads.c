// argv[1] threads, all alive at once, each of which works briefly once a second for argv[2] seconds.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

static pthread_barrier_t all_started;
static int seconds;

static void *work(void *number) {
    pthread_barrier_wait(&all_started);
    usleep((long)number % 1000 * 1000);
    for (int second = 0; second < seconds; second++) {
        for (int i = 0; i < 50000; i++) __asm__ volatile("");
        sleep(1);
    }
    return NULL;
}

int main(int argc, char **argv) {
    long count = atol(argv[1]);
    seconds = atoi(argv[2]);
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_barrier_init(&all_started, NULL, count);
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, work, (void *)i)) abort();
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

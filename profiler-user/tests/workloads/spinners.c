// Spins until it is killed, in one thread for each NAME:CPU. usage: spinners NAME:CPU...
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "spin.h"

FRAME void *spinner(void *argument) {
    char *name = argument, *cpu = strchr(name, ':');
    *cpu++ = 0;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(atoi(cpu), &cpus);
    pthread_setname_np(pthread_self(), name);
    // The CPU may be offline for now.
    while (sched_setaffinity(0, sizeof cpus, &cpus)) usleep(20000);
    figure(name, gettid());
    for (;;) spin(100 * MS);
}

int main(int argc, char **argv) {
    pthread_t thread;
    for (int i = 1; i < argc; i++) pthread_create(&thread, NULL, spinner, argv[i]);
    pause();
}

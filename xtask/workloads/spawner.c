// Starts argv[1] short processes a second for argv[2] seconds. Each is this program, with no arguments.
#include <spawn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "spin.h"

#define MOST_AT_ONCE 100

int main(int argc, char **argv) {
    if (argc == 1) return spin(1) < 0;

    long rate = atol(argv[1]), total = rate * atol(argv[2]), running = 0;
    long long start = wall_ns();
    for (long i = 0; i < total; i++) {
        long long due = start + i * 1000 * MS / rate;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){due / (1000 * MS), due % (1000 * MS)}, NULL);
        if (posix_spawn(NULL, argv[0], NULL, NULL, (char *[]){argv[0], NULL}, NULL)) abort();
        for (running++; waitpid(-1, NULL, running < MOST_AT_ONCE ? WNOHANG : 0) > 0;) running--;
    }
    while (wait(NULL) > 0) {}
    figure("per_second", total * 1000 * MS / (wall_ns() - start));

    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    long long seconds = children.ru_utime.tv_sec + children.ru_stime.tv_sec;
    figure("cpu_ns", cpu_ns() + seconds * 1000 * MS + (children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1000);
}

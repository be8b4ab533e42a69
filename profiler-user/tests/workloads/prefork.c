// A server whose master only waits. Its worker, and the worker's own child, are busy from the start.
// A line on standard input makes it start one more. All of them end with the master.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>
#include "spin.h"

static int start(const char *name) {
    if (fork()) return 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, name);
    return 1;
}

static void work(void) {
    spin(100 * MS);
    figure("working", getpid());
    for (;;) spin(100 * MS);
}

int main(void) {
    if (start("worker")) start("helper"), work();
    while (getchar() != EOF) {
        if (start("latecomer")) work();
        spin(100 * MS);
        figure("started", 1);
    }
}

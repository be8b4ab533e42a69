// Keeps many processes alive, and has each cause page faults in turn. usage: multitude PROCESSES
// Each line on standard input starts a round.
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

#define PAGE 4096
#define FAULTS 2

static volatile char pages[FAULTS * PAGE] __attribute__((aligned(PAGE)));

FRAME void touch(void) {
    madvise((void *)pages, sizeof pages, MADV_DONTNEED);
    for (int page = 0; page < FAULTS; page++) pages[page * PAGE] = 1;
}

static void await_turn(sigset_t *turn) {
    while (sigwaitinfo(turn, NULL) < 0) {}
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pid_t parent = getpid(), *children = calloc(count, sizeof *children);
    sigset_t turn;
    sigemptyset(&turn);
    sigaddset(&turn, SIGUSR1);
    sigprocmask(SIG_BLOCK, &turn, NULL);
    figure("ready", 1);
    while (getchar() != EOF) {
        for (int i = 0; i < count; i++) {
            if (!children[i] && !(children[i] = fork()))
                for (;; kill(parent, SIGUSR1)) await_turn(&turn), touch();
            if (children[i] < 0) abort();
            kill(children[i], SIGUSR1);
            await_turn(&turn);
        }
        figure("done", 1);
    }
}

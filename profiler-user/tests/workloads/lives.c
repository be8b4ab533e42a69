// Processes and stacks of many shapes. usage: lives MODE [NUMBER...]
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

static char *self;
static int deep_ms = 600, announces_depth;

FRAME void work(long long ms) { spin(ms * MS); }
FRAME void after_fork(void) { spin(300 * MS); }

FRAME void recurse(int depth) {
    volatile char locals[40];
    locals[0] = 0;
    if (depth == 1 && announces_depth) figure("deep", 1);
    if (depth > 1) recurse(depth - 1);
    else work(deep_ms);
    (void)locals[0];
}

FRAME void *exec_self(void *unused) {
    execl(self, self, "work", "300", NULL);
    abort();
}

FRAME void *outlive_main(void *unused) {
    for (;;) work(10);
}

// Each path through `left` and `right` ends in one page fault.
char fresh_pages[65536 * 4096UL] __attribute__((aligned(4096)));
FRAME void left(unsigned path, int depth);
FRAME void right(unsigned path, int depth);
INLINE void descend(unsigned path, int depth) {
    if (depth == 0) {
        fresh_pages[(size_t)path * 4096] = 1;
    } else {
        (path >> (depth - 1) & 1 ? left : right)(path, depth - 1);
    }
    NO_TAIL_CALL();
}
FRAME void left(unsigned path, int depth) { descend(path, depth); }
FRAME void right(unsigned path, int depth) { descend(path, depth); }

FRAME void *call_plugin(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    long long (*entry)(void) = dlsym(library, "entry");
    figure(path, entry());
    dlclose(library);
    return entry;
}

int main(int argc, char **argv) {
    self = argv[0];
    const char *mode = argv[1];
    int number = argc > 2 ? atoi(argv[2]) : 0;
    pthread_t thread;
    if (!strcmp(mode, "work")) work(number);
    if (!strcmp(mode, "recurse")) {
        if (argc > 3) deep_ms = atoi(argv[3]);
        recurse(number);
    }
    if (!strcmp(mode, "stay-deep")) {
        deep_ms = 600000, announces_depth = 1;
        recurse(number);
    }
    if (!strcmp(mode, "many")) {
        for (int i = 0; i < number; i++) {
            if (!fork()) execl(self, self, "work", "15", NULL);
            wait(NULL);
        }
    }
    if (!strcmp(mode, "fork")) {
        if (!fork()) after_fork();
        wait(NULL);
    }
    if (!strcmp(mode, "exec-from-thread")) {
        pthread_create(&thread, NULL, exec_self, NULL);
        pause();
    }
    if (!strcmp(mode, "main-exits")) {
        pthread_create(&thread, NULL, outlive_main, NULL);
        pthread_exit(NULL);
    }
    if (!strcmp(mode, "paths")) {
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
        for (int path = 0; path < number; path++) {
            descend(path, 16);
            // Leaves a reader on a busy machine the time to keep up.
            if (path < 8 || path % 500 == 0) usleep(20000);
        }
    }
    if (!strcmp(mode, "plugins")) {
        void *first = call_plugin(argv[2]);
        figure("same-address", first == call_plugin(argv[3]));
    }
    // On a line from standard input starts a child and exits.
    if (!strcmp(mode, "late-child")) {
        figure("ready", 1);
        getchar();
        if (!fork()) after_fork();
    }
}

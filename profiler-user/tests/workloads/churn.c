// Changes what it has mapped. usage: churn MODE ARGUMENT...
//   churn code              for each line of input, maps and unmaps code at 40,000 new addresses
//   churn plugins FILE      for each line of input, loads, runs, unloads and deletes 40 copies of a library
//   churn hold FILE COUNT   loads that many copies of a library, and runs the last
//   churn touch FILE        on a line of input loads a library and touches it; on another runs it
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "spin.h"

#define PAGE 4096

#ifdef LIBRARY
FRAME void in_library(long long ns) { spin(ns); }
#else
static FRAME void run(void *library, long long ns) {
    ((void (*)(long long))dlsym(library, "in_library"))(ns);
    NO_TAIL_CALL();
}

static void *load_copy(const char *original, char *path) {
    static int copies;
    sprintf(path, "./copy-%d.so", copies++);
    int from = open(original, O_RDONLY), to = open(path, O_WRONLY | O_CREAT, 0755);
    sendfile(to, from, NULL, 1 << 30);
    close(from);
    close(to);
    return dlopen(path, RTLD_NOW);
}

static void churn_code(void) {
    static char *next = (char *)(1L << 40);
    for (int i = 0; i < 40000; i++, next += 2 * PAGE) {
        munmap(mmap(next, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), PAGE);
        if (i % 500 == 0) usleep(1000);
    }
}

static void churn_plugins(const char *original) {
    for (int i = 0; i < 40; i++) {
        char path[64];
        void *library = load_copy(original, path);
        run(library, 2 * MS);
        long code = (long)dlsym(library, "in_library");
        dlclose(library);
        unlink(path);
        // Makes the next one land elsewhere.
        mmap((void *)(code & -PAGE), PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    if (!strcmp(mode, "hold")) {
        char path[64];
        void *library = NULL;
        for (int i = 0; i < atoi(argv[3]); i++) library = load_copy(argv[2], path);
        run(library, 100 * MS);
        return 0;
    }
    figure("ready", 1);
    if (!strcmp(mode, "touch")) {
        getchar();
        void *library = dlopen(argv[2], RTLD_NOW);
        // A file's dates come from a clock that lags by a tick.
        usleep(30000);
        figure("touched", utimensat(AT_FDCWD, argv[2], NULL, 0));
        getchar();
        run(library, 200 * MS);
        utimensat(AT_FDCWD, argv[2], NULL, 0);
        run(library, 100 * MS);
        figure("done", 1);
        getchar();
        return 0;
    }
    while (getchar() != EOF) {
        if (!strcmp(mode, "code")) churn_code();
        if (!strcmp(mode, "plugins")) churn_plugins(argv[2]);
        figure("done", 1);
    }
}
#endif

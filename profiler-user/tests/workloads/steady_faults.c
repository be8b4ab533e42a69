// Takes page faults in `touch` for argv[1] milliseconds, about 2,000 a second, and says how many.
// A second thread sleeps in `doze` all the while.
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

FRAME void touch(volatile char *page) { *page = 1; }

FRAME void *doze(void *milliseconds) {
    long long start = wall_ns();
    usleep((long)milliseconds * 1000);
    figure("doze_ns", wall_ns() - start);
    return NULL;
}

int main(int argc, char **argv) {
    long milliseconds = atol(argv[1]), faults = 0;
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t dozer;
    if (pthread_create(&dozer, NULL, doze, (void *)milliseconds)) abort();
    for (long long end = wall_ns() + milliseconds * MS; wall_ns() < end; faults++) {
        touch(page);
        madvise(page, 4096, MADV_DONTNEED);
        usleep(400);
    }
    pthread_join(dozer, NULL);
    figure("faults", faults);
}

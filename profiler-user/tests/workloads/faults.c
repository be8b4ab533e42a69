// Causes page faults in one function and context switches in another, and prints the kernel's counts.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "spin.h"

#define PAGES 1000
#define PAGE_BYTES 4096

static FRAME void touch_pages(volatile char *pages) {
    for (int page = 0; page < PAGES; page++) pages[page * PAGE_BYTES] = 1;
}

static FRAME void take_naps(void) {
    for (int nap = 0; nap < 200; nap++) usleep(1000);
}

int main(void) {
    char *pages = mmap(NULL, PAGES * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, PAGES * PAGE_BYTES, MADV_NOHUGEPAGE);
    struct rusage start, touched, rested;
    getrusage(RUSAGE_SELF, &start);
    touch_pages(pages);
    getrusage(RUSAGE_SELF, &touched);
    take_naps();
    getrusage(RUSAGE_SELF, &rested);
    figure("page-faults", touched.ru_minflt - start.ru_minflt);
    figure("context-switches", rested.ru_nvcsw + rested.ru_nivcsw - touched.ru_nvcsw - touched.ru_nivcsw);
}

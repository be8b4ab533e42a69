// Starts a copy of itself, and keeps whoever else opens that file waiting for 2 s. usage: stalled COPY
// Meanwhile it takes page faults on a deep stack, whose samples would fill the largest ring twice.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/fanotify.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define ROUNDS 200
#define FAULTS_PER_ROUND 100
#define DEPTH 100

static volatile char page[4096] __attribute__((aligned(4096)));

FRAME void touch(void) { page[0] = 1; }

FRAME void descend(int depth, int faults) {
    if (depth > 0) descend(depth - 1, faults);
    else for (int i = 0; i < faults; i++) madvise((void *)page, sizeof page, MADV_DONTNEED), touch();
    NO_TAIL_CALL();
}

// Returns once another process than `child` waits to open the file.
static void hold_next_stranger(int watch, pid_t child) {
    struct fanotify_event_metadata event;
    while (read(watch, &event, sizeof event) == sizeof event && event.pid == child) {
        struct fanotify_response allow = {event.fd, FAN_ALLOW};
        if (write(watch, &allow, sizeof allow) < 0) abort();
    }
}

int main(int argc, char **argv) {
    if (argc == 1) {
        descend(0, FAULTS_PER_ROUND);
        return 0;
    }
    int watch = fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC, O_RDONLY);
    if (fanotify_mark(watch, FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, argv[1])) abort();
    figure("ready", 1);
    getchar();
    pid_t child = fork();
    if (!child) execl(argv[1], argv[1], NULL), abort();
    hold_next_stranger(watch, child);
    for (int round = 0; round < ROUNDS; round++) descend(DEPTH, FAULTS_PER_ROUND), usleep(10000);
    // Closing it lets every open go on.
    close(watch);
    wait(NULL);
    figure("faults", ROUNDS * FAULTS_PER_ROUND);
    getchar();
}

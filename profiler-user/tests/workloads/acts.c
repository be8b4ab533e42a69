// Four acts of known length, one after the other, while a second thread waits on a pipe for the end.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "spin.h"

static int finished[2];

FRAME void shared(long long ns) { spin(ns); }

FRAME void early(void) {
    shared(400 * MS);
    NO_TAIL_CALL();
}

FRAME void read_zeroes(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    for (long long start = cpu_ns(); cpu_ns() - start < 200 * MS;)
        if (read(zero, buffer, sizeof buffer) < 0) _exit(1);
}

FRAME void late(void) {
    shared(200 * MS);
    NO_TAIL_CALL();
}

FRAME void *await_end(void *unused) {
    char byte;
    pthread_setname_np(pthread_self(), "<i>\033[31m'\"&");
    if (read(finished[0], &byte, 1) != 1) _exit(1);
    return unused;
}

FRAME void announce_end(void) {
    if (write(finished[1], "", 1) != 1) _exit(1);
}

FRAME void hostile(void) __asm__("\"</script><img src=x onerror=alert(1)>\033[31m漢\"");

int main(void) {
    pthread_t waiter;
    if (pipe(finished) || pthread_create(&waiter, NULL, await_end, NULL)) return 1;
    early();
    read_zeroes();
    hostile();
    late();
    announce_end();
    return pthread_join(waiter, NULL);
}

#line 1 "<img src=y>\033[32m.c"
FRAME void hostile(void) {
    for (long long start = cpu_ns(); cpu_ns() - start < 200 * MS;)
        for (int i = 0; i < 300000; i++) __asm__ volatile("");
}

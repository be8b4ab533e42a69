// A fixed amount of work, so that its time follows the machine's speed: 40% in `parse`, 35% in `solve`, 25% in `print`.
// usage: stages EXTRA_PERCENT    gives `parse` that much more work
//        stages load             takes CPUs and caches in bursts of random length, until it is killed
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "spin.h"

static unsigned table[1 << 12];

// A macro, so that the time is each function's own. Each has another constant, or the compiler would merge them.
#define MIX(units, factor)                                                  \
    unsigned value = table[0];                                              \
    for (long i = 0; i < (units) * 15000L; i++) {                           \
        value = table[value >> 20] += (value ^ (unsigned)i) * (factor) + 1; \
    }

FRAME void parse(int extra_percent) { MIX(40 * (100 + extra_percent) / 100, 2654435761u); }
FRAME void solve(void) { MIX(35, 2246822519u); }
FRAME void print(void) { MIX(25, 3266489917u); }

static void *disturb(void *seed) {
    enum { BYTES = 32 << 20 };
    char *memory = malloc(BYTES);
    for (unsigned state = (unsigned long)seed;;) {
        for (long long end = wall_ns() + rand_r(&state) % 900 * MS; wall_ns() < end;) {
            memset(memory, state, BYTES);
            __asm__ volatile("" ::"r"(memory) : "memory");
        }
        usleep(rand_r(&state) % 400 * 1000);
    }
    return NULL;
}

int main(int count, char **words) {
    if (count > 1 && strcmp(words[1], "load") == 0) {
        pthread_t thread;
        for (long cpu = 1; cpu <= sysconf(_SC_NPROCESSORS_ONLN); cpu++) pthread_create(&thread, NULL, disturb, (void *)cpu);
        disturb(NULL);
    }
    for (int round = 0; round < 250; round++) {
        parse(count > 1 ? atoi(words[1]) : 0);
        solve();
        print();
    }
}

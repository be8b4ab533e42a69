// Calls its functions a known number of times: `serve`, `family` or `load LIBRARY`.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static inline __attribute__((always_inline)) long only_inlined(long n) {
    return n % 3 ? n * n : n + getppid();
}

__attribute__((noipa)) long work(long n) {
    return only_inlined(n) + a64l("spent");
}

static long repeat(long (*function)(long), long times) {
    long sum = 0;
    for (long n = 1; n <= times; n++)
        sum += function(3 * n + 1) % 1000;
    return sum;
}

int main(int count, char **words) {
    if (count > 2 && !strcmp(words[1], "load")) {
        repeat(dlsym(dlopen(words[2], RTLD_NOW), "work"), 70);
    } else if (count > 1 && !strcmp(words[1], "family")) {
        repeat(work, 100);
        if (fork() == 0) {
            repeat(work, 20);
            execl(words[0], words[0], NULL);
        }
        wait(NULL);
    } else if (count > 1) {
        for (long times; scanf("%ld", &times) == 1; fflush(stdout)) {
            if (times >= 0)
                printf("%ld\n", repeat(work, times));
            else if (fork() == 0)
                return printf("%ld\n", repeat(work, -times)) < 0;
        }
    } else {
        repeat(work, 3);
    }
}

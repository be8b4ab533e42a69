// Control flow of every everyday kind, with the same counts on each run.
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline, noclone))

static jmp_buf way_back;
static volatile long sink;

KEEP long br_loops(int n) {
    long sum = 0;
    for (int i = 0; i < n; i++) {
        if (i % 7 == 3)
            continue;
        int j = i;
        while (j > 0) {
            sum += j;
            j /= 3;
        }
        do {
            sum ^= j++;
        } while (j < 2);
        if (i > 40 && sum % 5 == 0)
            break;
    }
    for (int i = 0; i < n; i++) sink = sum + i;
    return sum;
}

KEEP int br_switch(int kind, int value) {
    switch (kind) {
    case 0:
        sink = value;
        break;
    case 1:
        value *= 3;
    case 2:
        value -= 7;
        break;
    case 3:
        return value / 5;
    case 4:
    case 5:
        sink = value ^ 9;
        value++;
    case 6:
        sink = value << 2;
        break;
    case 11:
        sink = -1;
        break;
    default:
        value = -value;
    }
    return value;
}

KEEP long br_recurse(int n)
{
    if (n < 2)
        return n;
    long first = br_recurse(n - 1);
    long second = br_recurse(n - 2);
    sink = second;
    return first + second;
}

KEEP void br_early(int n, unsigned limit) {
    if (n % 2)
        return;
    if (n % 3 == 0 || (unsigned)n > limit) {
        sink = n;
        return;
    }
    sink = n > 10 ? n : -n;
    if (n * 0.5 >= 4.0)
        sink = br_switch(n % 4,
                         n + 1);
}

// At -O2 its loop leads back to its first instruction.
KEEP void br_drain(volatile int *left) {
again:
    if (--*left > 0)
        goto again;
}

KEEP void br_escape(int n) {
    if (n % 4 == 0)
        longjmp(way_back, 1);
    sink = n;
}

KEEP void br_attempt(int n) {
    if (setjmp(way_back) == 0) {
        br_escape(n);
        sink = 0;
    } else {
        sink = 1;
    }
}

KEEP void br_unused(void) {
    sink = 42;
}

KEEP void br_leave(int n) {
    if (n == 3) {
        puts("done");
        exit(0);
    }
    sink = n;
}

KEEP void *br_thread(void *argument) {
    for (int i = 0; i < 50; i++)
        br_switch(i % 9, i + (int)(long)argument);
    br_loops(20);
    return NULL;
}

int main(void) {
    pthread_t threads[3];
    for (long i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, br_thread, (void *)i);
    br_loops(60);
    br_recurse(10);
    for (int i = 0; i < 30; i++) {
        int left = 5;
        br_early(i, 20);
        br_drain(&left);
        br_attempt(i);
    }
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0;; i++) {
        br_leave(i);
        sink = i;
    }
}

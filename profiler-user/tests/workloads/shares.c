// Spends known shares of its time in three functions, one of them under libc's qsort.
// usage: shares ROUNDS
#include <stdlib.h>
#include "spin.h"

static long long in_compare;
static int has_spun;

FRAME long long half(void) { return spin(25 * MS); }
FRAME long long fifth(void) { return spin(10 * MS); }

FRAME int compare(const void *a, const void *b) {
    if (!has_spun++) in_compare += spin(15 * MS);
    return *(const int *)a - *(const int *)b;
}

FRAME void sort(void) {
    int values[] = {5, 3, 8, 1, 9, 2, 7, 4};
    has_spun = 0;
    qsort(values, 8, sizeof *values, compare);
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    long long in_half = 0, in_fifth = 0;
    for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds > 0; rounds--) {
        in_half += half();
        in_fifth += fifth();
        sort();
    }
    figure("half", in_half);
    figure("fifth", in_fifth);
    figure("compare", in_compare);
    figure("total", cpu_ns());
}

// Spends its time in the vDSO, or in calls through the PLT to functions that do next to nothing.
#include <stdlib.h>
#include <string.h>

#include "spin.h"

int main(int argc, char **argv) {
    int in_vdso = strcmp(argv[1], "vdso") == 0;
    while (cpu_ns() < 300 * MS) {
        for (int i = 0; i < 20000; i++) {
            if (in_vdso) {
                wall_ns();
            } else {
                free(malloc(abs(argc)));
            }
        }
    }
    return 0;
}

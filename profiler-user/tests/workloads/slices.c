// Calls `slice` 15 times, and each call takes 20 ms of CPU.
#include <time.h>

__attribute__((noipa)) void burn(long milliseconds) {
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (volatile int turn = 0; turn < 10000; turn++) {
        }
}

__attribute__((noipa)) int slice(void) {
    burn(20);
    return 0;
}

int main(void) {
    for (int call = 0; call < 15; call++)
        slice();
}

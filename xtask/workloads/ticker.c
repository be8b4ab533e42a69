// A quiet service: it works for 0.2 ms, ten times a second.
#include <unistd.h>

#include "spin.h"

int main(void) {
    for (;;) {
        spin(MS / 5);
        usleep(100000);
    }
}

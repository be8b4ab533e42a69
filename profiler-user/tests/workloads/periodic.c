// A loop that follows the clock, as a game or a control loop does. It spends the first half of each
// period in `early` and the second in `late`, until it has had a second of CPU time. usage: periodic NANOSECONDS
#include <stdlib.h>
#include "spin.h"

static long long period;

FRAME void early(void) { while (wall_ns() % period < period / 2) {} NO_TAIL_CALL(); }
FRAME void late(void) { while (wall_ns() % period >= period / 2) {} NO_TAIL_CALL(); }

int main(int argc, char **argv) {
    period = atoll(argv[1]);
    while (cpu_ns() < 1000 * MS) early(), late();
}

// Runs for argv[1] milliseconds. Each round, `serve` spins three times as long as `tidy`, and then it naps.
// With argv[2], `burst` spins once, from that many milliseconds in.
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

static long long served, tidied;

FRAME void serve(void) { served += spin(9 * MS); }
FRAME void tidy(void) { tidied += spin(3 * MS); }
FRAME void burst(void) { figure("burst_ns", spin(100 * MS)); NO_TAIL_CALL(); }
FRAME void nap(void) { usleep(3000); NO_TAIL_CALL(); }
FRAME void handle_request(void) { serve(); NO_TAIL_CALL(); }

int main(int argc, char **argv) {
    long long start = wall_ns(), burst_at = argc > 2 ? atol(argv[2]) * MS : -1;
    figure("pid", getpid());
    while (wall_ns() - start < atol(argv[1]) * MS) {
        handle_request();
        tidy();
        nap();
        if (burst_at >= 0 && wall_ns() - start >= burst_at) {
            figure("burst_from", clock_ns(CLOCK_REALTIME));
            burst();
            figure("burst_to", clock_ns(CLOCK_REALTIME));
            burst_at = -1;
        }
    }
    figure("serve_ns", served);
    figure("tidy_ns", tidied);
    figure("cpu_ns", cpu_ns());
}

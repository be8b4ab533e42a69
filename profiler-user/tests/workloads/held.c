// Waits in a read of a pipe that nobody writes to. usage: held, or held PID to hold that process as a debugger does
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

int main(int argc, char **argv) {
    int ends[2];
    if (pipe(ends)) abort();
    if (argc > 1 && (ptrace(PTRACE_ATTACH, atoi(argv[1]), 0, 0) || waitpid(atoi(argv[1]), NULL, 0) < 0)) abort();
    figure("ready", 1);
    return read(ends[0], ends, 1);
}

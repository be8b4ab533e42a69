// Processes that have arguments and users to record. usage: holder MODE ARGUMENT...
//   holder exit             exits at once
//   holder title            makes its arguments one word, as servers do, and spins until it is ended
//   holder read             echoes a line of input
//   holder write            for each line of input, writes one to its standard error
//   holder in ROOT FOLDER UID ARGUMENT...   runs /holder there, as that user, with the group 77 too
//   holder drop UID         forks a child that becomes that user, and spins
#define _GNU_SOURCE
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

static void become(int id) {
    gid_t extra = 77;
    if (setgroups(1, &extra) || setgid(id + 1) || setuid(id)) abort();
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    if (!strcmp(mode, "title")) {
        for (int i = 1; i < argc; i++) argv[i][-1] = ' ';
        for (figure("ready", 1);;) spin(MS);
    }
    if (!strcmp(mode, "read")) {
        for (figure("ready", 1); getchar() != EOF;) figure("read", 1);
    }
    if (!strcmp(mode, "write")) {
        while (getchar() != EOF) fputc('\n', stderr);
    }
    if (!strcmp(mode, "in")) {
        if (!fork()) {
            if (chroot(argv[2]) || chdir(argv[3])) abort();
            become(atoi(argv[4]));
            argv[4] = "/holder";
            execv(argv[4], argv + 4);
            abort();
        }
        int status;
        wait(&status);
        return status != 0;
    }
    if (!strcmp(mode, "drop")) {
        if (!fork()) {
            become(atoi(argv[2]));
            spin(50 * MS);
        }
        wait(NULL);
    }
}

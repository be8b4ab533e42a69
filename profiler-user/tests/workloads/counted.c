// Calls `work`, and through it libc's `a64l`, a known number of times in the awkward ways that its first argument names.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *program;
static pthread_t main_thread;

__attribute__((noipa)) long work(void) {
    return a64l("spent");
}

static void repeat(long (*function)(void), int times) {
    while (times--)
        function();
}

static void *exec_again(void *unused) {
    execl(program, program, "times", "1000", NULL);
    return unused;
}

static void work_in_child(void) {
    if (fork() == 0) {
        work();
        _exit(0);
    }
    wait(NULL);
}

static void *outlive_main(void *unused) {
    pthread_join(main_thread, NULL);
    for (int round = 0; round < 10; round++) {
        repeat(work, 99);
        work_in_child();
    }
    return unused;
}

// It makes many system calls first, as a program does that has run for a while.
static void load_late(char **libraries) {
    for (int call = 0; call < 11000; call++)
        getppid();
    for (; *libraries; libraries++) {
        void *library = dlopen(*libraries, RTLD_NOW);
        repeat(dlsym(library, "work"), 10);
        if (libraries[1])
            dlclose(library);
    }
}

int main(int count, char **words) {
    pthread_t thread;
    program = words[0];
    main_thread = pthread_self();
    if (count > 2 && !strcmp(words[1], "times")) {
        repeat(work, atoi(words[2]));
    } else if (!strcmp(words[1], "exec-from-thread")) {
        repeat(work, 100);
        pthread_create(&thread, NULL, exec_again, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(words[1], "main-exits-first")) {
        repeat(work, 100);
        pthread_create(&thread, NULL, outlive_main, NULL);
        pthread_exit(NULL);
    } else if (!strcmp(words[1], "fork")) {
        for (int child = 0; child < 30; child++)
            work_in_child();
    } else if (!strcmp(words[1], "load-late")) {
        load_late(words + 2);
    }
    puts("done");
}

// Waits of every kind, each measured by the workload itself. usage: waits MODE
// Each thread that ends prints the kernel's account of its time.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

// The kernel's own account of a thread. It does not come from the hooks that the profiler uses.
struct account { long long wall, running, runnable; };

static long long run_queue_ns(void) {
    char text[80] = "";
    int file = open("/proc/thread-self/schedstat", O_RDONLY);
    if (read(file, text, sizeof text - 1) <= 0) abort();
    close(file);
    return atoll(strchr(text, ' '));
}

// Reads again if the thread was preempted meanwhile, so that all three are of one moment.
static struct account read_account(void) {
    for (;;) {
        long long runnable = run_queue_ns(), running = cpu_ns(), wall = wall_ns();
        if (run_queue_ns() == runnable) return (struct account){wall, running, runnable};
    }
}

static void print_account_since(struct account first) {
    struct account last = read_account();
    printf("%d-wall %lld\n%1$d-running %lld\n%1$d-runnable %lld\n", gettid(), last.wall - first.wall,
           last.running - first.running, last.runnable - first.runnable);
}

struct job { void *(*body)(void *), *argument; };

static void *run_with_account(void *pointer) {
    struct job *job = pointer;
    struct account first = read_account();
    job->body(job->argument);
    print_account_since(first);
    return NULL;
}

static pthread_t start(void *(*body)(void *), void *argument) {
    struct job *job = malloc(sizeof *job);
    *job = (struct job){body, argument};
    pthread_t thread;
    pthread_create(&thread, NULL, run_with_account, job);
    return thread;
}

static void pin(int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

#define TIMED(call) ({ long long wall = wall_ns(), cpu = cpu_ns(); call; (wall_ns() - wall) - (cpu_ns() - cpu); })

FRAME long long short_naps(void) { return TIMED(for (int i = 0; i < 200; i++) usleep(100)); }
FRAME long long long_nap(void) { return TIMED(usleep(20000)); }

static void mixed_lengths(void) {
    long long in_short = 0, in_long = 0;
    for (int round = 0; round < 20; round++) in_short += short_naps(), in_long += long_nap();
    figure("short_naps", in_short);
    figure("long_nap", in_long);
}

FRAME void *rival(void *unused) {
    pthread_setname_np(pthread_self(), "rival");
    spin(700 * MS);
    return NULL;
}

FRAME void *wanderer(void *unused) {
    pthread_setname_np(pthread_self(), "wanderer");
    for (int i = 0; i < 40; i++) pin(i % 2), spin(10 * MS), usleep(15000);
    return NULL;
}

static void pair(void *(*body)(void *)) {
    pthread_t first = start(body, NULL), second = start(body, NULL);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
}

FRAME void *brief(void *tid) {
    pthread_setname_np(pthread_self(), "brief");
    *(int *)tid = gettid();
    usleep(30000);
    return NULL;
}

// It needs a PID namespace of its own, whose next ID it may choose.
static void reuse_a_tid(void) {
    long long lives = 0;
    int tid = 0, reused = 0;
    for (int i = 0; i < 10; i++) {
        FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
        fputs("499", last);
        fclose(last);
        long long born = wall_ns();
        pthread_join(start(brief, &tid), NULL);
        lives += wall_ns() - born;
        reused += tid == 500;
        usleep(40000);
    }
    figure("lives", lives);
    figure("reused", reused);
}

pthread_mutex_t apples = PTHREAD_MUTEX_INITIALIZER, pears = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold_one;

FRAME void lock_both(pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(second);
    NO_TAIL_CALL();
}
FRAME void *wants_pears(void *unused) { return lock_both(&apples, &pears), NULL; }
FRAME void *wants_apples(void *unused) { return lock_both(&pears, &apples), NULL; }

static void deadlock(void) {
    pthread_barrier_init(&both_hold_one, NULL, 2);
    start(wants_pears, NULL);
    pthread_t other = start(wants_apples, NULL);
    // glibc marks a mutex that has a waiter with 2.
    while (*(volatile int *)&apples != 2 || *(volatile int *)&pears != 2) usleep(1000);
    usleep(50000);
    figure("stuck", 1);
    pthread_join(other, NULL);
}

// Blocked from before a line comes on standard input, and then for ever.
FRAME void before_the_line(void) { getchar(); NO_TAIL_CALL(); }
FRAME void after_the_line(void) { pause(); NO_TAIL_CALL(); }

FRAME void *serve(void *listener) {
    int client = accept(*(int *)listener, NULL, NULL);
    for (char byte; read(client, &byte, 1) == 1 && !usleep(25000) && write(client, &byte, 1) == 1;) {}
    return NULL;
}

static int server;
static char reply;
FRAME long long call_with_recv(void) { send(server, "?", 1, 0); return TIMED(recv(server, &reply, 1, 0)); }
FRAME long long call_with_poll(void) {
    struct pollfd wanted = {server, POLLIN};
    send(server, "?", 1, 0);
    long long waited = TIMED(poll(&wanted, 1, -1));
    recv(server, &reply, 1, 0);
    return waited;
}

FRAME long long call_with_select(void) {
    fd_set wanted;
    FD_ZERO(&wanted);
    FD_SET(server, &wanted);
    send(server, "?", 1, 0);
    long long waited = TIMED(select(FD_SETSIZE, &wanted, NULL, NULL, NULL));
    recv(server, &reply, 1, 0);
    return waited;
}

static void remote_calls(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, size) || listen(listener, 1) || getsockname(listener, (void *)&address, &size)) abort();
    start(serve, &listener);
    server = dup2(socket(AF_INET, SOCK_STREAM, 0), 200);
    if (connect(server, (void *)&address, size)) abort();
    long long in_recv = 0, in_poll = 0, in_select = 0;
    for (int i = 0; i < 20; i++) in_recv += call_with_recv(), in_poll += call_with_poll(), spin(5 * MS);
    for (int i = 0; i < 20; i++) in_select += call_with_select();
    figure("call_with_select", in_select);
    figure("port", ntohs(address.sin_port));
    figure("call_with_recv", in_recv);
    figure("call_with_poll", in_poll);
}

static int ends[2];
FRAME void hand_over(void) { if (write(ends[1], "!", 1) != 1) abort(); }
FRAME void *producer(void *unused) {
    pthread_setname_np(pthread_self(), "producer");
    for (int i = 0; i < 10; i++) spin(20 * MS), hand_over();
    // Stays on the CPU, where the timer's interrupts find it.
    for (;;) spin(100 * MS);
}
FRAME void on_pipe(void) { for (int i = 0; i < 10; i++) if (read(ends[0], &reply, 1) != 1) abort(); }
FRAME void on_timer(void) { for (int i = 0; i < 10; i++) usleep(20000); }

static void wakers(void) {
    pin(0);
    if (pipe(ends)) abort();
    start(producer, NULL);
    on_pipe();
    on_timer();
}

FRAME void await_client(int listener) { poll(&(struct pollfd){listener, POLLIN}, 1, 100); NO_TAIL_CALL(); }
FRAME void await_reply(int client) { poll(&(struct pollfd){client, POLLIN}, 1, 101); NO_TAIL_CALL(); }

static void unix_polls(void) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) abort();
    await_client(listener);
    if (connect(client, (void *)&address, sizeof address)) abort();
    await_reply(client);
}

FRAME void on_child(void) { if (!fork()) usleep(100000), _exit(0); wait(NULL); NO_TAIL_CALL(); }
FRAME void on_epoll(void) { epoll_wait(epoll_create1(0), &(struct epoll_event){}, 1, 100); NO_TAIL_CALL(); }
FRAME void on_flush(int file) {
    static char block[1 << 20];
    for (int i = 0; i < 10; i++) if (write(file, block, sizeof block) < 0 || fdatasync(file)) abort();
}
FRAME void on_fault(int file) {
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    volatile char *mapped = mmap(NULL, 10 << 20, PROT_READ, MAP_SHARED, file, 0);
    madvise((void *)mapped, 10 << 20, MADV_RANDOM);
    for (int at = 0; at < 10 << 20; at += 1 << 17) (void)mapped[at];
}

static void reasons(const char *path) {
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    on_child();
    on_epoll();
    on_flush(file);
    on_fault(file);
    unlink(path);
}

FRAME void *makes_calls(void *count) {
    pthread_setname_np(pthread_self(), "caller");
    for (long i = 0; i < (long)count; i++) {
        syscall(SYS_getppid);
        syscall(SYS_dup3, -1, -2, 0);
    }
    long long slept = wall_ns();
    syscall(SYS_nanosleep, &(struct timespec){0, 200 * MS}, NULL);
    printf("%d-calls %ld\n%1$d-slept %lld\n", gettid(), (long)count, wall_ns() - slept);
    return NULL;
}

FRAME void while_paused(void) { spin(100 * MS), usleep(100000); NO_TAIL_CALL(); }
FRAME void while_active(void) { spin(100 * MS), usleep(100000); NO_TAIL_CALL(); }
FRAME void *sleeps_throughout(void *unused) { pause(); return NULL; }

// Each line on standard input has it take one step: p for while_paused, a for while_active.
static void pauses(void) {
    start(sleeps_throughout, NULL);
    figure("ready", 1);
    for (char line[8]; fgets(line, sizeof line, stdin); figure("done", 1)) *line == 'p' ? while_paused() : while_active();
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    struct account first = read_account();
    if (!strcmp(mode, "mixed-lengths")) mixed_lengths();
    if (!strcmp(mode, "rivals")) pin(0), pair(rival);
    if (!strcmp(mode, "wanderers")) pair(wanderer);
    if (!strcmp(mode, "reuse-a-tid")) reuse_a_tid();
    if (!strcmp(mode, "deadlock")) deadlock();
    if (!strcmp(mode, "edges")) figure("ready", 1), before_the_line(), figure("read", 1), after_the_line();
    if (!strcmp(mode, "remote-calls")) remote_calls();
    if (!strcmp(mode, "wakers")) wakers();
    if (!strcmp(mode, "unix-polls")) unix_polls();
    if (!strcmp(mode, "reasons")) reasons(argv[2]);
    if (!strcmp(mode, "pauses")) pauses();
    if (!strcmp(mode, "calls")) {
        pthread_t other = start(makes_calls, (void *)777);
        pthread_join(start(makes_calls, (void *)5000), NULL);
        pthread_join(other, NULL);
    }
    print_account_since(first);
}

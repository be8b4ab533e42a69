// Requests whose time is spent in other threads and processes. The first argument chooses the kind.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

static sem_t asked, answered;
static long long in_server, in_worker, *in_child;
static int turns, is_brief;

static void start(void *(*body)(void *), void *argument, const char *name) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, argument);
    pthread_setname_np(thread, name);
}

// A path has a thread's waits for a CPU too, so each culprit tells its wall time.
INLINE long long work(long long ns) {
    long long start = wall_ns();
    if (is_brief) {
        while (wall_ns() < start + ns / 100) {}
    } else {
        spin(ns);
    }
    return wall_ns() - start;
}

static FRAME void *decoy(void *unused) {
    for (;;) spin(MS);
    return unused;
}

static FRAME void render(void) { *in_child += work(10 * MS); }

static void serve_parent(int parent) {
    for (char byte; read(parent, &byte, 1) == 1;) {
        render();
        if (write(parent, &byte, 1) != 1) break;
    }
}

static FRAME void compute(void) { in_worker += work(6 * MS); }

static FRAME void *worker(void *child) {
    for (char byte = 0;;) {
        sem_wait(&asked);
        compute();
        if (write((long)child, &byte, 1) != 1 || read((long)child, &byte, 1) != 1) return NULL;
        sem_post(&answered);
    }
}

static FRAME void parse(void) { in_server += work(4 * MS); }

static FRAME void *server(void *listener) {
    int client = accept((long)listener, NULL, NULL);
    for (char byte; read(client, &byte, 1) == 1;) {
        parse();
        sem_post(&asked);
        sem_wait(&answered);
        if (write(client, &byte, 1) != 1) break;
    }
    return NULL;
}

static FRAME void ask(int server) {
    char byte = 0;
    if (write(server, &byte, 1) != 1 || read(server, &byte, 1) != 1) exit(1);
}

// Over TCP to a thread, by a semaphore to another, and from there to a child process.
static void chain(void) {
    int pair[2], listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    // Or a thread that is woken may take the CPU before its waker has begun to wait, and that time is the waker's.
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    in_child = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    if (fork() == 0) {
        close(pair[0]);
        pthread_setname_np(pthread_self(), "child");
        serve_parent(pair[1]);
        _exit(0);
    }
    if (bind(listener, (void *)&address, length) || listen(listener, 1) || getsockname(listener, (void *)&address, &length)) exit(1);
    start(decoy, NULL, "decoy");
    start(worker, (void *)(long)pair[0], "worker");
    start(server, (void *)(long)listener, "server");
    if (connect(client, (void *)&address, length)) exit(1);
    for (int turn = 0; turn < turns; turn++) ask(client);
    figure("server", in_server);
    figure("worker", in_worker);
    figure("child", *in_child);
}

static FRAME void *pooled(void *unused) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&has_work, &mutex);
    return unused;
}

static FRAME void *housekeeper(void *unused) {
    for (;;) usleep(20000);
    return unused;
}

static int poller_of(int descriptor) {
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN});
    return poller;
}

static FRAME void call_backend(int poller) {
    struct epoll_event event;
    epoll_wait(poller, &event, 1, 3);
    NO_TAIL_CALL();
}

static FRAME void rebuild_index(void) { spin(150 * MS); }

static FRAME void handle(int turn, int silent) {
    if (turn == turns / 2) rebuild_index();
    else spin(MS);
    if (turn % 50 == 10) call_backend(silent);
    if (turn % 50 == 20) usleep(3000);
    NO_TAIL_CALL();
}

// An event loop whose own waits are far too short to be kept, beside idle threads.
static FRAME void event_loop(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0), poller = poller_of(timer), silent = poller_of(eventfd(0, 0));
    for (int thread = 0; thread < 50; thread++) start(pooled, NULL, "pooled");
    start(housekeeper, NULL, "housekeeper");
    for (int turn = 0; turn < turns; turn++) {
        struct epoll_event event;
        timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 300000}, NULL);
        epoll_wait(poller, &event, 1, -1);
        handle(turn, silent);
    }
}

static FRAME void look_up(void) { spin(3 * MS); }
static FRAME void insert(void) { spin(2 * MS); }
static FRAME void rehash_table(void) { spin(300 * MS); }

// Never waits. Each turn takes 5 ms.
static void saturated(void) {
    for (int turn = 0; turn < turns; turn++) {
        look_up();
        insert();
        if (turn == turns * 2 / 3) {
            long long start = wall_ns();
            rehash_table();
            figure("burst", wall_ns() - start);
        }
    }
}

int main(int count, char **words) {
    turns = atoi(words[2]);
    is_brief = strcmp(words[1], "brief") == 0;
    if (strcmp(words[1], "chain") == 0 || is_brief) chain();
    if (strcmp(words[1], "loop") == 0) event_loop();
    if (strcmp(words[1], "saturated") == 0) saturated();
}

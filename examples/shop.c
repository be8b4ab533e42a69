// A server that answers a request every few milliseconds, while another thread rebuilds its catalog once.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { ITEMS = 1 << 16, REQUESTS = 200 };

static pthread_mutex_t catalog_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned prices[ITEMS];
static int requests[2];

__attribute__((noinline)) static void rebuild_catalog(void) {
    for (unsigned round = 0; round < 2000; round++) {
        for (unsigned item = 1; item < ITEMS; item++) prices[item] = prices[item - 1] * 31 + round;
    }
}

__attribute__((noinline)) static unsigned find_price(int item) {
    pthread_mutex_lock(&catalog_lock);
    unsigned price = prices[item];
    pthread_mutex_unlock(&catalog_lock);
    return price;
}

static void *serve(void *unused) {
    pthread_setname_np(pthread_self(), "server");
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0), item;
    unsigned total = 0;
    epoll_ctl(poller, EPOLL_CTL_ADD, requests[0], &event);
    while (epoll_wait(poller, &event, 1, -1) == 1 && read(requests[0], &item, sizeof item) > 0) total += find_price(item);
    printf("sold for %u\n", total);
    return unused;
}

static void *refresh(void *unused) {
    pthread_setname_np(pthread_self(), "refresher");
    usleep(100000);
    pthread_mutex_lock(&catalog_lock);
    rebuild_catalog();
    pthread_mutex_unlock(&catalog_lock);
    return unused;
}

int main(void) {
    pthread_t server, refresher;
    if (pipe(requests) != 0) return 1;
    pthread_create(&server, NULL, serve, NULL);
    pthread_create(&refresher, NULL, refresh, NULL);
    for (int item = 0; item < REQUESTS && write(requests[1], &item, sizeof item) > 0; item++) usleep(3000);
    pthread_join(refresher, NULL);
    close(requests[1]);
    pthread_join(server, NULL);
}

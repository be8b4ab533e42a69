// Known answers for the views. With no argument: `heavy` runs for 300 ms and `light` for 100 ms.
// "waits": `reader` waits for a mutex that `holder` has, while `idler` waits for work.
// "hostile": a thread and a function with names that try to be more than text.
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "spin.h"

FRAME void heavy(void) { figure("heavy", spin(300 * MS)); }
FRAME void light(void) { figure("light", spin(100 * MS)); }

FRAME void nested(int depth) {
    if (depth == 0) light();
    else nested(depth - 1);
    NO_TAIL_CALL();
}

pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER, queue_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t queue_filled = PTHREAD_COND_INITIALIZER;

FRAME void *await_job(void *unused) {
    prctl(PR_SET_NAME, "idler");
    pthread_mutex_lock(&queue_lock);
    for (;;) pthread_cond_wait(&queue_filled, &queue_lock);
    return unused;
}

FRAME void *read_table(void *unused) {
    prctl(PR_SET_NAME, "reader");
    long long start = wall_ns();
    pthread_mutex_lock(&table_lock);
    figure("locked_out", wall_ns() - start);
    return unused;
}

FRAME void publish(void) {
    spin(400 * MS);
    pthread_mutex_unlock(&table_lock);
    NO_TAIL_CALL();
}

FRAME void hostile(void) __asm__("\"a;b <&> </script> 日本\"");
FRAME void hostile(void) { spin(100 * MS); }

int main(int count, char **words) {
    if (count == 1) {
        heavy();
        nested(3);
    } else if (strcmp(words[1], "waits") == 0) {
        pthread_t idler, reader;
        prctl(PR_SET_NAME, "holder");
        pthread_mutex_lock(&table_lock);
        pthread_create(&idler, NULL, await_job, NULL);
        pthread_create(&reader, NULL, read_table, NULL);
        publish();
        pthread_join(reader, NULL);
        for (int call = 0; call < 1234; call++) close(-1);
    } else {
        prctl(PR_SET_NAME, "#\x1b[31m;\n\xff 1");
        hostile();
    }
    return 0;
}

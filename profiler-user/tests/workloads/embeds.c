// Embeds Python, and runs a script on a thread of its own.
#include <Python.h>
#include <pthread.h>

#include "spin.h"

FRAME void *host_thread(void *script) {
    Py_Initialize();
    PyRun_SimpleString(script);
    NO_TAIL_CALL();
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_create(&thread, NULL, host_thread, arguments[1]);
    pthread_join(thread, NULL);
}

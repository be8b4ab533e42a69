// A Node.js add-on with one function, which calls its argument and spins. It declares what it uses of Node-API.
#include <stddef.h>

int napi_get_cb_info(void *env, void *info, size_t *count, void **arguments, void **receiver, void **data);
int napi_call_function(void *env, void *receiver, void *function, size_t count, void **arguments, void **result);
int napi_create_function(void *env, const char *name, size_t length, void *(*body)(void *, void *), void *data, void **result);

__attribute__((noinline)) void in_c(void) {
    for (volatile long turn = 0; turn < 4000000; turn++) {}
}

void *through_c(void *env, void *info) {
    size_t count = 1;
    void *callback, *receiver, *result;
    napi_get_cb_info(env, info, &count, &callback, &receiver, NULL);
    napi_call_function(env, receiver, callback, 0, NULL, &result);
    in_c();
    return result;
}

void *napi_register_module_v1(void *env, void *exports) {
    napi_create_function(env, "throughC", 8, through_c, NULL, &exports);
    return exports;
}

// A native method that spins, and calls back into Java. It declares what it uses of JNI, so it needs no header.
typedef void *const *const *Env;
enum { GET_STATIC_METHOD_ID = 113, CALL_STATIC_VOID_METHOD = 141 };

__attribute__((noinline)) void in_c(void) {
    for (volatile long turn = 0; turn < 4000000; turn++) {}
}

void Java_shop_Kinds_throughC(Env env, void *class) {
    void *(*find)(Env, void *, const char *, const char *) = (*env)[GET_STATIC_METHOD_ID];
    void (*call)(Env, void *, void *, ...) = (*env)[CALL_STATIC_VOID_METHOD];
    call(env, class, find(env, class, "calledBack", "()V"));
    in_c();
    __asm__ volatile("");
}

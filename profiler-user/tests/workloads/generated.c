// Generates code and publishes its names as a JIT does. Each name gets 150 ms of CPU time.
//   generated map|dump NAME...    a perf map that grows, or a jitdump whose functions share an address
//   generated fifo|link NAME      a perf map that is a FIFO, or a link to another file
//   generated huge NAME...        a perf map with a hole of 64 GiB before each name, all for one address
//   generated unended OLD NEW     a perf map that renames the code in a last line with no newline
//   generated fork NAME           a child runs its parent's code
// These take each step on a line of input:
//   generated worker NAME         forks a child, which then runs its parent's code
//   generated later NAME          runs the code, then writes the map, then makes an exec
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

// push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

static FRAME void run(void *code) {
    for (long long end = cpu_ns() + 150 * MS; cpu_ns() < end;) ((void (*)(long))code)(1000000);
}

static FILE *start_dump(void) {
    char path[64];
    sprintf(path, "jit-%d.dump", getpid());
    FILE *dump = fopen(path, "w+");
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
    fwrite(header, sizeof header, 1, dump);
    fflush(dump);
    // A profiler learns of the file from this mapping.
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    return dump;
}

static void dump_load(FILE *dump, void *code, const char *name, int index) {
    struct {
        uint32_t kind, size;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t mapped_at, address, code_size, index;
    } load = {0, sizeof load + strlen(name) + 1 + sizeof LOOP, wall_ns(), getpid(), getpid(),
              (uint64_t)code, (uint64_t)code, sizeof LOOP, index};
    fwrite(&load, sizeof load, 1, dump);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(LOOP, sizeof LOOP, 1, dump);
}

static void publish(const char *map, void *code, const char *name, const char *end) {
    FILE *names = fopen(map, "a");
    fprintf(names, "0X%lX 0X%zX %s%s", (long)code, sizeof LOOP, name, end);
    fclose(names);
}

// Returns whether the mode is one of those that have all their functions at one address.
static int at_one_address(const char *map, char *code, const char *mode, char **names) {
    memcpy(code, LOOP, sizeof LOOP);
    if (!strcmp(mode, "unended")) {
        publish(map, code, names[0], "\n");
        publish(map, code, names[1], "");
        run(code);
    } else if (!strcmp(mode, "fork")) {
        publish(map, code, names[0], "\n");
        if (!fork()) run(code);
        wait(NULL);
    } else if (!strcmp(mode, "worker")) {
        publish(map, code, names[0], "\n");
        getchar();
        if (fork()) return wait(NULL), 1;
        figure("child", getpid());
        getchar();
        run(code);
        figure("ran", 1);
        getchar();
    } else if (!strcmp(mode, "later")) {
        getchar();
        run(code);
        figure("ran", 1);
        getchar();
        publish(map, code, names[0], "\n");
        figure("published", 1);
        if (getchar() != EOF) execl("/bin/sh", "sh", "-c", "echo executed; read line", NULL);
    } else {
        return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
    char map[64], *mode = argv[1];
    sprintf(map, "/tmp/perf-%d.map", getpid());
    figure("pid", getpid());
    char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (at_one_address(map, memory, mode, argv + 2)) return 0;

    int is_dump = strcmp(mode, "dump") == 0, is_huge = strcmp(mode, "huge") == 0;
    int is_map = is_huge || strcmp(mode, "map") == 0;
    FILE *names = is_dump ? start_dump() : fopen(is_map ? map : "private", "w");
    char target[4096];
    if (strcmp(mode, "fifo") == 0 && mkfifo(map, 0600)) return 1;
    if (strcmp(mode, "link") == 0 && symlink(strcat(getcwd(target, 4000), "/private"), map)) return 1;

    for (int i = 2; i < argc; i++) {
        char *code = memcpy(memory + (is_dump || is_huge ? 0 : 64 * i), LOOP, sizeof LOOP);
        if (is_huge) fseek(names, 64LL << 30, SEEK_CUR);
        if (is_dump) {
            dump_load(names, code, argv[i], i);
        } else {
            // Ends the torn line from before, adds a bad one and a good one, and tears another.
            fprintf(names, "\nnot a line\n%lx %zx %s\n%lx 4", (long)code, sizeof LOOP, argv[i], (long)code);
        }
        fflush(names);
        if (!is_huge || i == argc - 1) run(code);
    }
    return 0;
}

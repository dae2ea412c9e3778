// Carries out its arguments one after another, each a word and a size in MiB or a time in ms. See `main`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1L << 20)

static char data[64 * MIB];
// What the last step made.
static char *volatile last;
static size_t last_bytes;

static void *map(size_t bytes, int flags, int file) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    if (start == MAP_FAILED) perror("mmap"), exit(2);
    return start;
}

static void fill(void *start, size_t bytes) { last = memset(start, 1, bytes), last_bytes = bytes; }

// A mapping that passes no function of the C library.
static void *map_directly(size_t bytes) {
#ifdef __x86_64__
    register long flags __asm__("r10") = MAP_PRIVATE | MAP_ANONYMOUS, file __asm__("r8") = -1, offset __asm__("r9") = 0;
    void *start;
    __asm__ volatile("syscall" : "=a"(start) : "0"(SYS_mmap), "D"(0), "S"(bytes), "d"(3), "r"(flags), "r"(file), "r"(offset) : "rcx", "r11", "memory");
#else
    register void *start __asm__("x0") = NULL;
    register long length __asm__("x1") = bytes, access __asm__("x2") = 3, flags __asm__("x3") = MAP_PRIVATE | MAP_ANONYMOUS;
    register long file __asm__("x4") = -1, offset __asm__("x5") = 0, number __asm__("x8") = SYS_mmap;
    __asm__ volatile("svc 0" : "+r"(start) : "r"(length), "r"(access), "r"(flags), "r"(file), "r"(offset), "r"(number) : "memory");
#endif
    return start;
}

// Leaves that much of the heap resident, with a 64th of it live.
static void *fragment(void *bytes) {
    size_t count = (size_t)bytes / 1024;
    char *volatile *blocks = malloc(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++) blocks[i] = memset(malloc(1000), 1, 1000);
    for (size_t i = 0; i < count; i++)
        if (i % 64 != 63) free(blocks[i]);
    return NULL;
}

static void *use_stack(void *bytes) {
    volatile char frame[(size_t)bytes];
    for (size_t i = 0; i < sizeof frame; i += 4096) frame[i] = 1;
    exit(0);
}

static void on_thread(void *(*work)(void *), size_t bytes) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, bytes + MIB);
    pthread_create(&thread, &attributes, work, (void *)bytes);
    pthread_join(thread, NULL);
}

// Gives memline's live file a size, with a site for each of 2^depth stacks.
static __attribute__((noipa)) void branch(int depth) {
    if (!depth) return free(last = malloc(1));
    branch(depth - 1);
    branch(depth - 1);
    __asm__ volatile("");
}

static void page_out_live_file(void) {
    char line[4096], *start, *end;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (strstr(line, "/memline-live-") && sscanf(line, "%p-%p", &start, &end) == 2) madvise(start, end - start, MADV_DONTNEED);
}

static void forbid_opening(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 2, 0),
#ifdef SYS_open
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_open, 1, 0),
#else
        BPF_STMT(BPF_JMP | BPF_JA, 0),
#endif
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, code})) exit(2);
}

int main(int count, char **words) {
    for (char **word = words + 1; *word; word++) {
#define IS(name) !strncmp(*word, name, strlen(name))
        long number = atol(*word + strcspn(*word, "0123456789")), bytes = number * MIB;
        char path[64];
        if (IS("heap")) fill(malloc(bytes), bytes);
        else if (IS("free")) free(last);
        else if (IS("fragment")) fragment((void *)bytes);
        else if (IS("arena")) on_thread(fragment, bytes);
        else if (IS("stack")) on_thread(use_stack, bytes);
        else if (IS("data")) fill(data, bytes);
        else if (IS("map")) fill(map(bytes, MAP_PRIVATE, -1), bytes);
        else if (IS("pieces")) while (number--) fill(map(MIB, MAP_PRIVATE, -1), MIB);
        else if (IS("populate")) last = map(last_bytes = bytes, MAP_PRIVATE | MAP_POPULATE, -1);
        else if (IS("hugetlb")) fill(map(bytes, MAP_PRIVATE | MAP_HUGETLB, -1), bytes);
        else if (IS("direct")) fill(map_directly(bytes), bytes);
        else if (IS("reserve")) last = map(last_bytes = bytes, MAP_PRIVATE | MAP_NORESERVE, -1);
        else if (IS("read")) for (size_t i = 0; i < last_bytes; i += 4096) ((volatile char *)last)[i];
        else if (IS("write")) memset(last, 2, bytes);
        else if (IS("file") || IS("shared")) {
            int file = open(IS("file") ? "file" : getenv("SEGMENT"), O_RDWR | O_CREAT, 0600);
            if (ftruncate(file, bytes)) return 2;
            fill(map(bytes, IS("file") ? MAP_PRIVATE : MAP_SHARED, file), bytes);
        } else if (IS("unmap")) munmap(last, last_bytes);
        else if (IS("discard")) madvise(last, last_bytes, MADV_DONTNEED);
        else if (IS("clear")) {
            sprintf(path, IS("clearparent") ? "/proc/%d/clear_refs" : "/proc/self/clear_refs", getppid());
            FILE *file = fopen(path, "w");
            if (fputs("5", file) < 0 || fclose(file)) return 2;
        } else if (IS("sites")) branch(number);
        else if (IS("pageout")) page_out_live_file();
        else if (IS("seccomp")) forbid_opening();
        else if (IS("say")) write(1, "said\n", 5);
        else if (IS("sleep")) usleep(number * 1000);
        else if (IS("kill")) raise(SIGKILL);
        else if (IS("fork")) {
            // That many children take the remaining steps. After `forkaway` they are not waited for.
            while (number && fork()) number--;
            if (number) continue;
            while (!IS("forkaway") && wait(NULL) > 0) {}
            return 0;
        } else if (IS("spawn")) {
            pid_t child;
            return posix_spawn(&child, word[1], NULL, NULL, word + 1, environ) || waitpid(child, NULL, 0) != child;
        } else return 2;
    }
}

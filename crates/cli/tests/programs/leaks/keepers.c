// Keeps blocks by a chain from each kind of root, and loses 4,024 bytes in 6 blocks:
// a root of 24 bytes that holds three leaves of 1,000, and two buffers of 500. Its argument changes that:
//   clean   loses nothing              more    also loses a name of 15 bytes
//   many    also keeps 600,000 blocks  abort   ends with a signal
//   family  also has a child that loses 77 bytes, and one that loses as much and becomes /bin/true
//   empty   allocates nothing          stray   also keeps a list, and a pointer to its last cell
//   forget  loses the local block of 300 bytes, which it otherwise keeps
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
typedef void *volatile Pointer;

struct {
    long hits;
    Pointer table;
} cache;
static Pointer many, last_cell;
static __thread Pointer local;
static sem_t is_holding;

#ifdef EXCUSED
const char *__lsan_default_suppressions(void) { return "leak:lose_tree\n"; }
#endif

// Each writes to its block after the call, which is then no tail call.
#define MAKER(name, size) \
    APART void *name(void *next) { \
        Pointer *block = calloc(1, size); \
        *block = next; \
        return (void *)block; \
    }
MAKER(make_table, 64)
MAKER(make_node, 32)
MAKER(make_value, 90000)
MAKER(make_local, 300)
MAKER(make_held, 400)
MAKER(make_pooled, 600)
MAKER(make_cell, 8)
MAKER(make_leaf, 1000)
MAKER(lose_buffer, 500)
MAKER(lose_name, 15)
MAKER(lose_in_child, 77)

APART void fill_cache(void) {
    Pointer next = make_value(NULL);
    for (volatile int count = 0; count < 3; count++) next = make_node(next);
    cache.table = make_table(next);
}

APART void fill_pool(void) {
    Pointer *pool = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *pool = make_pooled(NULL);
}

APART void lose_tree(void) {
    Pointer *root = calloc(3, sizeof *root);
    for (volatile int leaf = 0; leaf < 3; leaf++) root[leaf] = make_leaf(NULL);
}

// Old copies of pointers would lie among the frames of exit.
APART void wipe_stack(void) {
    volatile char room[32768];
    for (size_t at = 0; at < sizeof room; at++) room[at] = 0;
}

static void *hold(void *) {
    pthread_setname_np(pthread_self(), "holder");
    Pointer block = make_held(NULL);
    sem_post(&is_holding);
    pause();
    return block;
}

APART void have_child(int becomes_another) {
    if (fork() == 0) {
        lose_in_child(NULL);
        wipe_stack();
        if (becomes_another) execl("/bin/true", "true", NULL);
        exit(0);
    }
    wait(NULL);
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    if (!strcmp(mode, "empty")) return 0;
    pthread_t thread;
    sem_init(&is_holding, 0, 0);
    pthread_create(&thread, NULL, hold, NULL);
    sem_wait(&is_holding);
    fill_cache();
    fill_pool();
    local = make_local(NULL);
    if (!strcmp(mode, "forget")) local = NULL;
    if (strcmp(mode, "clean")) {
        lose_tree();
        for (volatile int buffer = 0; buffer < 2; buffer++) lose_buffer(NULL);
    }
    if (!strcmp(mode, "more")) lose_name(NULL);
    for (int cell = 0; !strcmp(mode, "many") && cell < 600000; cell++) many = make_cell(many);
    if (!strcmp(mode, "stray")) many = last_cell = make_cell(NULL);
    for (int cell = 0; last_cell && cell < 100; cell++) many = make_cell(many);
    if (!strcmp(mode, "family")) have_child(0), have_child(1);
    if (!strcmp(mode, "abort")) abort();
    wipe_stack();
}

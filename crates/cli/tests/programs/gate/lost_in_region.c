// Loses 100 bytes in the region "step" and 11 outside it, and keeps 5,000 from inside it.
// With an argument, a thread that no signal can stop is running at the exit.
#include <memline.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void *volatile kept;
static sem_t is_deaf;

static void *block_every_signal(void *) {
    uint64_t all = ~0ull;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all);
    sem_post(&is_deaf);
    for (;;) pause();
}

__attribute__((noipa)) static void wipe_stack(void) {
    volatile char room[32768];
    for (size_t at = 0; at < sizeof room; at++) room[at] = 0;
}

int main(int count, char **) {
    if (count > 1) {
        pthread_t thread;
        sem_init(&is_deaf, 0, 0);
        pthread_create(&thread, NULL, block_every_signal, NULL);
        sem_wait(&is_deaf);
    }
    kept = malloc(11);
    memline_region_begin("step");
    kept = malloc(100);
    kept = malloc(5000);
    memline_region_end("step");
    wipe_stack();
}

// Does nothing but allocate, fork and check itself, on as many threads as its argument says. SIGTERM ends it with 0.
// With a second argument, a timer's handler interrupts it all the time. It prints a line for each thousand rounds.
#include <signal.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t is_over;

static void end(int signal) { is_over = 1; }
static void tick(int signal) {
    for (volatile int spin = 0; spin < 20000; spin++) {}
}

static void require(int holds, const char *what) {
    if (!holds) fprintf(stderr, "%s\n", what), abort();
}

__attribute__((noinline)) static unsigned char *site_filled(size_t size) { return memset(malloc(size), (unsigned char)size, size); }

// The sums stay in vector and general registers across whatever interrupts the loop.
__attribute__((noinline)) static void count(void) {
    double sum = 0;
    unsigned long whole = 0;
    for (unsigned long step = 1; step <= 3000; step++) {
        __asm__ volatile("" : "+r"(step));
        sum += step, whole += step;
    }
    require(sum == 4501500 && whole == 4501500, "a register changed");
}

static void *work(void *seed_address) {
    unsigned seed = (size_t)seed_address;
    unsigned char *blocks[64] = {0};
    size_t sizes[64] = {0};
    for (long round = 1; !is_over; round++) {
        for (int step = 0; step < 200; step++) {
            int slot = rand_r(&seed) % 64;
            require(!blocks[slot] || blocks[slot][sizes[slot] - 1] == (unsigned char)sizes[slot], "a block changed");
            free(blocks[slot]);
            blocks[slot] = site_filled(sizes[slot] = 1 + rand_r(&seed) % 3000);
        }
        count();
        if (round % 50 == 0) {
            pid_t child = fork();
            if (child == 0) free(site_filled(5000)), _exit(7);
            int status;
            require(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7, "a child failed");
        }
        if (round % 1000 == 0) require(write(1, "\n", 1) == 1, "cannot write");
    }
    return NULL;
}

int main(int count, char **words) {
    signal(SIGTERM, end), signal(SIGALRM, tick);
    if (count > 2) setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
    pthread_t threads[16];
    for (size_t index = 1; index < atoi(words[1]); index++) pthread_create(&threads[index], NULL, work, (void *)index);
    work(NULL);
    for (size_t index = 1; index < atoi(words[1]); index++) pthread_join(threads[index], NULL);
}

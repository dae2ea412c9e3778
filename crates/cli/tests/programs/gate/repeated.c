/* Repeats what the C library keeps once, in the way that its argument names. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>
#include <unistd.h>

enum { COUNT = 50 };

static void nothing(void) {}
static void *work(void *argument) { return argument; }
static int work_in_c11(void *argument) { return argument != NULL; }
static void *detach_itself(void *argument) { return pthread_detach(pthread_self()) ? NULL : argument; }
static void *stay(void *argument) { return pause() ? NULL : argument; }

static void wait_for_threads(int wanted) {
    for (int count = 0; count != wanted; usleep(1000)) {
        char line[256];
        FILE *status = fopen("/proc/self/status", "r");
        while (fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
        fclose(status);
    }
}

static void start_threads(const char *way) {
    pthread_t threads[COUNT];
    pthread_attr_t small, detached;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 128 << 10);
    pthread_attr_init(&detached), pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    for (int i = 0; i < COUNT; i++) pthread_create(&threads[i], &small, work, NULL);
    for (int i = !strcmp(way, "one_unjoined") ? 1 : !strcmp(way, "unjoined") ? COUNT : 0; i < COUNT; i++)
        i % 2 ? pthread_join(threads[i], NULL) : pthread_detach(threads[i]);
    thrd_t c11;
    thrd_create(&c11, work_in_c11, NULL), thrd_join(c11, NULL);
    pthread_create(threads, &detached, work, NULL);
    pthread_create(threads, NULL, detach_itself, NULL);
    pthread_create(threads, NULL, stay, NULL);
    wait_for_threads(2);
}

int main(int count, char **words) {
    const char *way = count > 1 ? words[1] : "";
    char text[32];
    puts(way);
    start_threads(way);
    for (int i = 0; i < COUNT; i++) {
        snprintf(text, sizeof text, "VALUE%02d", i);
        if (!strcmp(way, "setenv")) setenv("NAME", text, 1);
        else setenv(text, "1", 1), setenv("PATH", "/bin", 1);

        FILE *file = fopen("/dev/null", "w");
        fputc('x', file);
        if (strcmp(way, "streams")) fclose(file);

        for (int j = 0; j < 20; j++) atexit(nothing);
        for (int j = 0; j < 20 && !strcmp(way, "at_quick_exit"); j++) at_quick_exit(nothing);
        for (int j = 0; j < 20 && !strcmp(way, "atfork"); j++) pthread_atfork(nothing, nothing, nothing);
    }
    return 0;
}

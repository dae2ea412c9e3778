// Allocates 200 MiB long after its start, in the way that its argument names.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noipa)) void *late(void *unused) {
    usleep(300000);
    kept = malloc(200 << 20);
    return unused;
}

int main(int count, char **arguments) {
    const char *way = count > 1 ? arguments[1] : "";
    free(kept = malloc(1000));
    if (!strcmp(way, "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, late, NULL);
        pthread_exit(NULL);
    }
    if (!strcmp(way, "undumpable")) prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(way, "orphan") && fork()) return 0;
    late(NULL);
    if (!strcmp(way, "killed")) raise(SIGKILL);
}

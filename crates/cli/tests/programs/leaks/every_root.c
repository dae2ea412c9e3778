// Blocks are held by a global, an inner pointer, TLS, a running thread and the program's own mapping. One list is lost.
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
void *volatile global, *volatile inner, *volatile head;
__thread void *volatile local;

KEEP void *keep(void) {
    void *volatile block = malloc(111);
    return block;
}

KEEP void lose_list(void) {
    for (int i = 0; i < 3; i++) {
        void *volatile *node = calloc(1, 1000);
        *node = head;
        head = (void *)node;
    }
    head = NULL;
}

static void *hold(void *) {
    void *volatile block = keep();
    pause();
    return block;
}

int main(void) {
    pthread_t thread;
    lose_list();
    pthread_create(&thread, NULL, hold, NULL);
    global = keep(), inner = (char *)keep() + 40, local = keep();
    *(void *volatile *)mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = keep();
    usleep(100000);
}

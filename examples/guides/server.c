// Serves made-up requests for five minutes. Its cache is bounded, and its list of sessions only grows.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static struct session { struct session *next; char user[1016]; } *sessions;
static char *cache[16];

static void cache_reply(int number) {
    free(cache[number % 16]);
    cache[number % 16] = memset(malloc(256), 'a', 256);
}

static void open_session(void) {
    struct session *session = calloc(1, sizeof *session);
    session->next = sessions;
    sessions = session;
}

int main(void) {
    time_t end = time(NULL) + 300;
    for (int number = 0; time(NULL) < end; number++) {
        if (number % 250 == 0) dprintf(STDOUT_FILENO, "ready for request %d\n", number);
        open_session();
        cache_reply(number);
        usleep(1000);
    }
}

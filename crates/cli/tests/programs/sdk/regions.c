// Regions with known figures. It prints its own table as CSV.
#include "check.h"
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

#define IN(label) for (int once = (memline_region_begin(label), 1); once; once = (memline_region_end(label), 0))

static pthread_barrier_t barrier;

__attribute__((noinline)) void *site_shared(size_t size) {
    void *volatile block = malloc(size);
    return block;
}

static void *helper(void *unused) {
    pthread_barrier_wait(&barrier);
    free(site_shared(5000));
    IN("own") free(site_shared(300));
    pthread_barrier_wait(&barrier);
    return unused;
}

static void *busy(void *unused) {
    for (int i = 0; i < 10000; i++) IN("busy") free(site_shared(8)), memline_region_add_work("busy", 3);
    return unused;
}

static void *forgetful(void *unused) { return memline_region_begin("forgotten"), unused; }

static pthread_t spawn(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, routine, argument) == 0);
    return thread;
}

static void *team_leader(void *label) {
    // The team is started before the region is, and both leaders are in theirs at once.
    _Pragma("omp parallel num_threads(3)") errno = 0;
    IN(label) {
        pthread_barrier_wait(&barrier);
        _Pragma("omp parallel for num_threads(3)") for (int i = 0; i < 30; i++) site_shared(strlen(label));
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

// Allocates the size that each request holds, until it gets 0.
static int requests[2], replies[2];
static void *pool_worker(void *unused) {
    for (size_t size; read(requests[0], &size, sizeof size) > 0 && size;) site_shared(size), CHECK(write(replies[1], "", 1) == 1);
    return unused;
}

static void request(size_t size) {
    char reply;
    CHECK(write(requests[1], &size, sizeof size) > 0 && (!size || read(replies[0], &reply, 1) == 1));
}

static void *pool_starter(void *unused) {
    spawn(pool_worker, NULL);
    IN("starter") request(1);
    request(20);
    return memline_region_begin("forgotten"), unused;
}

static void *stranger(void *unused) {
    IN("stranger") request(300);
    return unused;
}

static void *pool_owner(void *unused) {
    IN("owner") pthread_join(spawn(pool_starter, NULL), NULL), pthread_join(spawn(stranger, NULL), NULL);
    return request(4000), unused;
}

// Each thread starts the next and ends, while that one allocates.
static void *relay(void *left) {
    free(site_shared(1));
    if (left) pthread_detach(spawn(relay, (char *)left - 1));
    else pthread_barrier_wait(&barrier);
    return NULL;
}

static void *relay_owner(void *unused) {
    IN("relay") spawn(relay, (void *)1999), pthread_barrier_wait(&barrier);
    return unused;
}

static void *small_block(void *unused) { return site_shared(5), unused; }

static void *forker(void *unused) {
    if (fork() == 0) site_shared(60), pthread_join(spawn(small_block, NULL), NULL), _exit(0);
    return wait(NULL), unused;
}

static void *forker_owner(void *unused) {
    IN("owner") pthread_join(spawn(forker, NULL), NULL);
    return unused;
}

static void descend(int depth) {
    IN("recursive") site_shared(10), depth > 1 ? descend(depth - 1) : (void)0;
}

static void on_alarm(int number) { IN("handler") memline_region_add_work("handler", number); }

int main(int argc, char **argv) {
    int found = 0;
    pthread_t threads[8];
    CHECK(argc > 1);
    SCENARIO("nested") {
        void *earlier = site_shared(1000000);
        for (int pass = 1; pass <= 4; pass++) IN("outer") {
            void *held = site_shared(1000);
            IN("inner") free(site_shared(100 * pass)), site_shared(10);
            IN("quiet") usleep(2000 * pass);
            free(held);
        }
        IN("inner") mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        IN("shrink") free(earlier), free(site_shared(500));
        memline_region_record("timed", 1.5), memline_region_record("timed", 0.25);
        memline_region_add_work("counted", UINT64_MAX - 1), memline_region_add_work("counted", 5);
    }
    SCENARIO("worker") {
        pthread_barrier_init(&barrier, NULL, 2);
        pthread_create(threads, NULL, helper, NULL);
        IN("solve") IN("wait") pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    }
    SCENARIO("openmp") {
        _Pragma("omp parallel num_threads(4)") free(site_shared(1));
        IN("loop") {
            _Pragma("omp parallel for num_threads(4)") for (int i = 0; i < 100; i++) site_shared(64);
        }
    }
    SCENARIO("teams") IN("main") {
        pthread_barrier_init(&barrier, NULL, 2);
        threads[0] = spawn(team_leader, "a"), threads[1] = spawn(team_leader, "bb");
        pthread_join(threads[0], NULL), pthread_join(threads[1], NULL);
    }
    SCENARIO("pool") {
        CHECK(pipe(requests) == 0 && pipe(replies) == 0);
        IN("main") pthread_join(spawn(pool_owner, NULL), NULL), request(50000);
        request(600000), request(0);
    }
    SCENARIO("relay") {
        pthread_barrier_init(&barrier, NULL, 2);
        IN("main") pthread_join(spawn(relay_owner, NULL), NULL);
    }
    SCENARIO("worker_forks") IN("main") pthread_join(spawn(forker_owner, NULL), NULL);
    SCENARIO("threads") {
        for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, busy, NULL);
        for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
    }
    SCENARIO("recursive") descend(atoi(argv[2]));
    SCENARIO("reset") {
        IN("warm_up") site_shared(10);
        IN("both") free(site_shared(1000));
        memline_regions_reset();
        IN("both") site_shared(10);
        IN("across") memline_regions_reset(), site_shared(7);
        IN("both") site_shared(20);
    }
    SCENARIO("forked") IN("parent") {
        if (fork() == 0) site_shared(33), memline_region_end("parent"), _exit(0);
        wait(NULL);
    }
    SCENARIO("killed") IN("solve") IN("assemble") site_shared(4000), raise(SIGKILL);
    SCENARIO("unbalanced") {
        memline_region_end("stranger");
        IN("outer") memline_region_begin("inner");
        pthread_create(threads, NULL, forgetful, NULL), pthread_join(threads[0], NULL);
        IN("after") site_shared(10);
    }
    SCENARIO("odd") {
        static char long_label[6001];
        for (int i = 0; i < 2000; i++) strcat(long_label, "\xe2\x82\xac");
        IN(NULL) IN("") IN(long_label) IN("bad\xff\x1b[2J") site_shared(10);
        for (double *time = (double[]){NAN, INFINITY, -1, 2}; *time != 2; time++) memline_region_record("time", *time);
        memline_region_record(NULL, 1), memline_region_add_work(NULL, 1), memline_region_record("time", -0.0);
    }
    SCENARIO("labels") for (int i = 2; i < argc; i++) memline_region_add_work(argv[i], 1);
    SCENARIO("many") for (int i = 0; i < atoi(argv[2]); i++) {
        char label[20];
        sprintf(label, "step %d", i);
        IN(label) errno = 0;
    }
    SCENARIO("signals") {
        signal(SIGALRM, on_alarm);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
        for (int i = 0; i < 30; i++) busy(NULL);
        signal(SIGALRM, SIG_IGN);
    }

    memline_table *table;
    CHECK(found && memline_table_of_rank(0, &table) == 0 && memline_table_is_complete(table));
    CHECK(!memline_table_row(table, memline_table_size(table)));
    const char *csv = memline_table_csv(table);
    CHECK(write(1, csv, strlen(csv)) == (ssize_t)strlen(csv));
    memline_table_free(table);
    return 0;
}

// What subscribers to memory events hear, and when.
#include "check.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>

enum { PAGE = 4096, MAPPED = MEMLINE_EVENT_MAPPED, UNMAPPED = MEMLINE_EVENT_UNMAPPED, BOTH = MAPPED | UNMAPPED };

static __thread struct { memline_event event; size_t who; int was_mapped; } heard[16];
static __thread int heard_count, checked_count;

static void hear(const memline_event *event, void *who) {
    int is_mapped = msync((void *)((size_t)event->address / PAGE * PAGE), 1, MS_ASYNC) == 0;
    heard[heard_count % 16].event = *event;
    heard[heard_count % 16].who = (size_t)who;
    heard[heard_count++ % 16].was_mapped = is_mapped;
}

// Checks the next event, which came while its range existed, and returns whose it was.
#define HEARD(type, address, size) heard_next(type, address, size, __LINE__)
static size_t heard_next(unsigned type, void *address, size_t size, int line) {
    typeof(heard[0]) next = heard[checked_count++ % 16];
    if (checked_count > heard_count || next.event.type != type || next.event.address != address ||
        next.event.size != size || next.event.kind != MEMLINE_MAPPED)
        fprintf(stderr, "line %d: heard %x %p %zu\n", line, next.event.type, next.event.address, next.event.size), _exit(1);
    return next.who;
}
#define WAS_MAPPED() CHECK(heard[(checked_count - 1) % 16].was_mapped)
#define NOTHING_MORE() CHECK(heard_count == checked_count)

static char *map(void *at, size_t size, int flags) {
    return mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static void *every_call(void *unused) {
    char *one = map(NULL, 3 * PAGE - 5, 0);
    HEARD(MAPPED, one, 3 * PAGE - 5), WAS_MAPPED();
    map(one, PAGE, MAP_FIXED);
    HEARD(UNMAPPED, one, PAGE), HEARD(MAPPED, one, PAGE);
    madvise(one, PAGE, MADV_WILLNEED), madvise(one, 2 * PAGE, MADV_DONTNEED), madvise(one, PAGE, MADV_FREE);
    HEARD(UNMAPPED, one, 2 * PAGE), HEARD(UNMAPPED, one, PAGE);

    char *other = map(NULL, 4 * PAGE, 0);
    HEARD(MAPPED, other, 4 * PAGE);
    CHECK(mremap(one, 3 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, other) == other);
    HEARD(UNMAPPED, one, 3 * PAGE), WAS_MAPPED(), HEARD(MAPPED, other, 4 * PAGE);

    int segment = shmget(IPC_PRIVATE, 2 * PAGE - 1, IPC_CREAT | 0600);
    char *shared = shmat(segment, NULL, 0);
    shmctl(segment, IPC_RMID, NULL);
    HEARD(MAPPED, shared, 2 * PAGE - 1);
    CHECK(shmat(segment, other + 1, SHM_REMAP | SHM_RND) == other);
    HEARD(UNMAPPED, other, 2 * PAGE - 1), HEARD(MAPPED, other, 2 * PAGE - 1);
    shmdt(shared), munmap(other, 4 * PAGE);
    HEARD(UNMAPPED, shared, 2 * PAGE - 1), WAS_MAPPED(), HEARD(UNMAPPED, other, 4 * PAGE), WAS_MAPPED();

    // Calls that fail.
    CHECK(map(NULL, SIZE_MAX / 2, 0) == MAP_FAILED && errno == ENOMEM);
    CHECK(munmap(other + 1, 10) == -1 && errno == EINVAL);
    HEARD(UNMAPPED, other + 1, 10), NOTHING_MORE();
    return unused;
}

static void try_to_subscribe(const memline_event *event, void *error) {
    (void)event;
    *(int *)error = memline_events_subscribe(MAPPED, 0, hear, NULL);
}

static atomic_int is_subscribed, calls, stop;
static void must_be_subscribed(const memline_event *event, void *unused) {
    (void)event, (void)unused, calls++, sched_yield();
    CHECK(is_subscribed);
}

static void *churn(void *unused) {
    while (!stop) munmap(map(NULL, PAGE, 0), PAGE);
    return unused;
}

static char *watched;
static int was_released;
static void watch(const memline_event *event, void *unused) {
    (void)unused;
    was_released |= watched >= (char *)event->address && watched < (char *)event->address + event->size;
}

// The ranges that have been announced as mapped, and how many bytes as unmapped.
static struct { char *_Atomic start, *_Atomic end; } announced[10000];
static atomic_size_t announced_count, unmapped_bytes;
static void note(const memline_event *event, void *unused) {
    (void)unused;
    size_t place = event->type == MAPPED ? announced_count++ : 0;
    if (event->type == MAPPED) announced[place].end = (char *)event->address + event->size, announced[place].start = event->address;
    else unmapped_bytes += event->size;
}

static int is_announced(char *address) {
    for (size_t i = 0; i < announced_count; i++)
        if (announced[i].start && address >= announced[i].start && address < announced[i].end) return 1;
    return 0;
}

// Takes 8 MB in small blocks and grows a large one. What lies below `old_break` was mapped before the subscription.
static void *fill_heap(void *old_break) {
    char *blocks[400];
    for (int i = 0; i < 400; i++) {
        char *last = (blocks[i] = malloc(20000)) + 19999;
        CHECK(last < (char *)old_break || is_announced(last));
    }
    char *large = realloc(malloc(40 << 20), 80 << 20);
    CHECK(is_announced(large) && is_announced(large + (80 << 20) - 1));
    size_t before = unmapped_bytes;
    for (int i = 0; i < 400; i++) free(blocks[i]);
    CHECK(unmapped_bytes > before + 7000000);
    free(large);
    return NULL;
}

int main(int argc, char **argv) {
    int found = 0, error = 0;
    pthread_t threads[8];
    void *earlier = malloc(100);
    CHECK(argc > 1);
    SCENARIO("calls") {
        CHECK(memline_events_subscribe(BOTH, 0, hear, NULL) == 0);
        every_call(NULL);
        char *end = sbrk(2 * PAGE);
        sbrk(0), sbrk(-PAGE), brk(end + 3 * PAGE), brk(NULL), brk(end);
        HEARD(MAPPED, end, 2 * PAGE), HEARD(UNMAPPED, end + PAGE, PAGE), WAS_MAPPED();
        HEARD(MAPPED, end + PAGE, 2 * PAGE), HEARD(UNMAPPED, end, 3 * PAGE), NOTHING_MORE();
        for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, every_call, NULL);
        for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
        // This thread has heard of the others' stacks.
        checked_count = heard_count;
        if (fork() == 0) every_call(NULL), _exit(0);
        CHECK(wait(&error) > 0 && error == 0);
        free(realloc(earlier, 1000));
    }
    SCENARIO("order") {
        const int priorities[] = {1000, -5, 1000, 0, -5};
        for (size_t i = 0; i < 5; i++) CHECK(memline_events_subscribe(BOTH, priorities[i], hear, (void *)i) == 0);
        CHECK(memline_events_subscribe(MAPPED, 2000, hear, (void *)3) == 0);
        char *page = map(NULL, PAGE, 0);
        for (const char *who = "143023"; *who; who++) CHECK(HEARD(MAPPED, page, PAGE) == (size_t)(*who - '0'));
        for (size_t i = 0; i < 4; i++) memline_events_unsubscribe(i == 3 ? MAPPED : BOTH, hear, (void *)i);
        map(page, PAGE, MAP_FIXED);
        CHECK(HEARD(UNMAPPED, page, PAGE) == 4 && HEARD(UNMAPPED, page, PAGE) == 3 && HEARD(MAPPED, page, PAGE) == 4);
        NOTHING_MORE();
    }
    SCENARIO("refusals") {
        CHECK(memline_events_subscribe(1, 0, hear, NULL) == EINVAL);
        CHECK(memline_events_subscribe(MAPPED, 0, NULL, NULL) == EINVAL);
        CHECK(memline_events_subscribe(0, 0, hear, NULL) == 0);
        for (int i = 0; i < 64; i++) CHECK(memline_events_subscribe(MAPPED, 0, try_to_subscribe, &error) == 0);
        CHECK(memline_events_subscribe(MAPPED, 0, hear, NULL) == ENOSPC);
        CHECK(map(NULL, PAGE, 0) && error == EDEADLK);
    }
    SCENARIO("changes") {
        for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, churn, NULL);
        for (int i = 0; i < 50; i++) {
            is_subscribed = 1, calls = 0, memline_events_subscribe(BOTH, 0, must_be_subscribed, NULL);
            while (!calls) sched_yield();
            // The child must not wait for the callbacks of threads that it does not have.
            if (fork() == 0) _exit(memline_events_unsubscribe(BOTH, must_be_subscribed, NULL));
            CHECK(wait(&error) > 0 && error == 0);
            memline_events_unsubscribe(BOTH, must_be_subscribed, NULL), is_subscribed = 0;
        }
        stop = 1;
    }
    SCENARIO("heap") {
        char *old_break = sbrk(0);
        CHECK(memline_events_subscribe(BOTH, 0, note, NULL) == 0);
        fill_heap(old_break);
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, fill_heap, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
    SCENARIO("allocator") {
        CHECK(memline_events_subscribe(UNMAPPED, 0, watch, NULL) == 0);
        free(watched = memset(malloc(40 << 20), 1, 40 << 20));
        printf("%d\n", was_released);
    }
    return !found;
}

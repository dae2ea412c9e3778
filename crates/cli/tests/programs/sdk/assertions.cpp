// Assertions with known figures. It prints the message of each that does not pass.
#undef _GNU_SOURCE
#include "check.h"
#include <dirent.h>
#include <dlfcn.h>
#include <memline_assert.h>
#include <pwd.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#include <atomic>
#include <thread>
#include <utility>
#include <vector>

static void *volatile kept;

__attribute__((noinline)) void site_small() { kept = malloc(10); asm volatile(""); }
__attribute__((noinline)) void site_large() { kept = malloc(5000); asm volatile(""); }

// Writes only zeros, the hardest thing to see.
template <size_t size> __attribute__((noinline)) void site_frame() {
    volatile char buffer[size];
    for (size_t i = 0; i < size; i++) buffer[i] = 0;
}

__attribute__((noinline)) int site_recursive(int depth) {
    volatile char buffer[100] = {1};
    return depth ? site_recursive(depth - 1) + buffer[0] : 0;
}

template <class Code> static uint64_t measure(memline_verdict expected, memline_limit limit, Code code) {
    const memline::Measured measured(limit, code);
    if (!measured) puts(measured.message());
    fflush(stdout);
    CHECK(measured.verdict() == expected);
    return measured.figure();
}

static void stacks() {
    for (int round = 0; round < 2; round++) {
        CHECK(measure(MEMLINE_WITHIN, memline_stack_at_most(768), [] {}) < 768);
        measure(MEMLINE_WITHIN, memline_stack_at_most(100200), [] { site_frame<100000>(); });
        CHECK(measure(MEMLINE_OVER, memline_stack_at_most(99800), [] { site_frame<100000>(); }) > 99800);
        measure(MEMLINE_OVER, memline_stack_at_most(2000), [] { site_frame<2100>(); });
        // A large frame of which only the far end is written.
        measure(MEMLINE_OVER, memline_stack_at_most(4096), [] { static_cast<volatile char *>(alloca(500000))[0] = 0; });
    }
}

int main(int argc, char **argv) {
    int found = 0;
    CHECK(argc > 1);
    SCENARIO("heap") {
        void *earlier = malloc(1000000);
        auto work = [&] {
            site_large(), free(kept), site_small(), site_small(), kept = realloc(kept, 30);
            free(std::exchange(earlier, nullptr));
        };
        CHECK(measure(MEMLINE_OVER, memline_no_allocations(), work) == 4);
        CHECK(measure(MEMLINE_OVER, memline_peak_at_most(4999), work) == 5000);
        CHECK(measure(MEMLINE_OVER, memline_no_leaks(), work) == 40);
        CHECK(measure(MEMLINE_WITHIN, memline_at_most(MEMLINE_ALLOCATED_BYTES, 5050), work) == 5050);
        // The inner one fails, and its message costs the outer one nothing.
        measure(MEMLINE_WITHIN, memline_peak_at_most(10), [] { CHECK(!memline::Measured(memline_no_leaks(), site_small)); });
    }
    SCENARIO("runtimes") {
        measure(MEMLINE_WITHIN, memline_all_threads(memline_no_leaks()), [] {
            printf("the first use of a stream\n");
            std::thread([] { thread_local std::vector<int> numbers(5); }).join();
            CHECK(dlopen("libm.so.6", RTLD_NOW) && getpwuid(0) && strsignal(40));
        });
        CHECK(measure(MEMLINE_OVER, memline_no_leaks(), [] { kept = strdup(""); }) == 1);
        // These end in tail calls to hidden functions, and localtime replaces a block at each call.
        for (time_t now = 0; now < 2; now++)
            measure(MEMLINE_WITHIN, memline_no_leaks(), [&] { CHECK(localtime(&now) && !setenv("NAME", "value", 1)); });
        measure(MEMLINE_OVER, memline_no_leaks(), [] { kept = opendir("."); });
        measure(MEMLINE_OVER, memline_no_leaks(), [] { kept = fopen("/dev/null", "r"); });
        // Ten values of 13 bytes, and a node for each. Two strings of the environment are current.
        CHECK(measure(MEMLINE_OVER, memline_no_leaks(), [] {
            for (char value[] = "value0"; value[5] <= '9'; value[5]++) setenv("OTHER", value, 1);
        }) >= 8 * (13 + 24));
        const auto start_threads = [](bool joins) {
            pthread_t threads[20];
            for (auto &thread : threads) pthread_create(&thread, nullptr, [](void *same) { return same; }, nullptr);
            for (auto &thread : threads)
                for (clockid_t clock; joins ? pthread_join(thread, nullptr) : !pthread_getcpuclockid(thread, &clock);) {}
        };
        measure(MEMLINE_WITHIN, memline_no_leaks(), [&] { start_threads(true); });
        // The size of a thread's table depends on what is loaded, so this prints nothing.
        CHECK(memline::Measured(memline_no_leaks(), [&] { start_threads(false); }).verdict() == MEMLINE_OVER);
        void *openmp = dlopen("libgomp.so.1", RTLD_NOW);
        const auto omp_alloc = reinterpret_cast<void *(*)(size_t, uintptr_t)>(dlsym(openmp, "omp_alloc"));
        CHECK(measure(MEMLINE_OVER, memline_no_leaks(), [&] { kept = omp_alloc(1000, 1); }) >= 1000);
    }
    SCENARIO("threads") {
        std::vector<std::thread> threads;
        for (uint64_t count = 0; count < 4; count++)
            threads.emplace_back([count] {
                for (int round = 0; round < 300; round++) {
                    auto work = [&] { for (uint64_t i = 0; i < count; i++) free(realloc(malloc(8), 2000)); };
                    CHECK(measure(MEMLINE_WITHIN, memline_at_most(MEMLINE_ALLOCATIONS, 2 * count), work) == 2 * count);
                    measure(MEMLINE_WITHIN, memline_no_leaks(), work);
                }
            });
        for (auto &thread : threads) thread.join();

        std::atomic<int> step{0};
        std::thread other([&] {
            for (int turn = 1; turn < 6; turn += 2) {
                while (step != turn) sched_yield();
                turn == 5 ? free(kept) : site_large(), step++;
            }
        });
        auto take_turn = [&] { for (int mine = ++step; step == mine;) sched_yield(); };
        measure(MEMLINE_WITHIN, memline_no_allocations(), take_turn);
        CHECK(measure(MEMLINE_OVER, memline_all_threads(memline_no_leaks()), take_turn) == 5000);
        measure(MEMLINE_WITHIN, memline_no_leaks(), [&] { site_small(), take_turn(); });
        other.join();
    }
    SCENARIO("kinds") {
        auto work = [] { munmap(mmap(nullptr, 3 * 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096); };
        CHECK(measure(MEMLINE_OVER, memline_of_kind(MEMLINE_MAPPED, memline_no_leaks()), work) == 8192);
        measure(MEMLINE_WITHIN, memline_no_allocations(), work);
        measure(MEMLINE_WITHIN, memline_of_kind(MEMLINE_GPU, memline_no_allocations()), work);
        measure(MEMLINE_COULD_NOT_TELL, memline_of_kind(MEMLINE_GPU, memline_peak_at_most(100)), work);
    }
    SCENARIO("losses") {
        std::thread([] { if (usleep(100000000) != 0) _exit(3); }).detach();
        usleep(100000);
        measure(MEMLINE_WITHIN, memline_loses_nothing(), [] { site_large(), localtime(&(const time_t &)0); });
        // The earlier block is lost now, but is not this assertion's.
        CHECK(measure(MEMLINE_OVER, memline_loses_nothing(), [] { site_small(), site_large(); }) == 10);
        auto in_thread = [] { std::thread([] { site_large(), kept = nullptr; }).join(); };
        CHECK(measure(MEMLINE_OVER, memline_all_threads(memline_loses_nothing()), in_thread) == 5000);
        measure(MEMLINE_COULD_NOT_TELL, memline_of_kind(MEMLINE_MAPPED, memline_loses_nothing()), [] {});
    }
    SCENARIO("stacks") {
        stacks(), std::thread(stacks).join();
        measure(MEMLINE_OVER, memline_stack_at_most(5000), [] { site_recursive(100); });
    }
    SCENARIO("doubts") {
        measure(MEMLINE_COULD_NOT_TELL, memline_stack_at_most(100), [] {});
        measure(MEMLINE_COULD_NOT_TELL, memline_all_threads(memline_stack_at_most(9999)), [] {});
        measure(MEMLINE_COULD_NOT_TELL, memline_at_most(memline_metric(7), 0), [] {});
        measure(MEMLINE_WITHIN, memline_stack_at_most(99999), [] { measure(MEMLINE_COULD_NOT_TELL, memline_stack_at_most(9999), [] {}); });
        std::thread([] {
            pthread_attr_t attributes;
            void *low;
            size_t size;
            pthread_getattr_np(pthread_self(), &attributes), pthread_attr_getstack(&attributes, &low, &size);
            size_t room = static_cast<char *>(__builtin_frame_address(0)) - static_cast<char *>(low);
            measure(MEMLINE_COULD_NOT_TELL, memline_stack_at_most(room - 2048), [] {});
            measure(MEMLINE_WITHIN, memline_stack_at_most(room + 2048), [] {});
        }).join();
        static ucontext_t here, there;
        static char other_stack[1 << 16];
        getcontext(&there), there.uc_stack.ss_sp = other_stack, there.uc_stack.ss_size = sizeof other_stack, there.uc_link = &here;
        makecontext(&there, [] { measure(MEMLINE_COULD_NOT_TELL, memline_stack_at_most(9999), [] {}); }, 0);
        swapcontext(&here, &there);
        dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW);
        measure(MEMLINE_COULD_NOT_TELL, memline_no_allocations(), [] {});
    }
    return !found;
}

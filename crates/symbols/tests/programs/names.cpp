// A call from each kind of C++ function whose name needs care.
#include <cstdlib>

extern "C" void mark(int site);
#define KEEP __attribute__((noinline))

namespace ns {
template <typename T> struct Grid {
    KEEP T *grow(unsigned long) { mark(1); return nullptr; }
};
template <typename T> KEEP T twice(T value) { mark(2); return value + value; }
static KEEP void file_local(int site) { mark(site); }
inline __attribute__((always_inline)) void folded(char) { mark(8); }
template <typename T> struct Callback {};
template <typename T> KEEP int call(Callback<T>) { mark(10); return 0; }
}

namespace {
struct Hidden {
    KEEP void run(double) const { mark(4); }
};
}

extern "C" KEEP void plain(int) { mark(6); }

KEEP void *operator new[](std::size_t size) { mark(7); return std::malloc(size); }

KEEP void checked(int count) {
    if (count == 1) {
        extern void rare() __attribute__((cold));
        rare();
        mark(9);
        std::exit(0);
    }
}

KEEP __attribute__((cold)) void rare() { asm volatile(""); }

char *volatile sink;

int main(int count, char **) {
    ns::Grid<int>().grow(count);
    ns::twice<long>(count);
    ns::file_local(3);
    Hidden().run(count);
    [](int) KEEP { mark(5); }(count);
    plain(count);
    sink = new char[count];
    ns::folded('x');
    ns::call(ns::Callback<void(int)>());
    checked(count);
}

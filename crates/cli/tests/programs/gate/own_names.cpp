// Leaks from functions whose names are like those of a runtime's, or are spelt otherwise by LeakSanitizer.
#include <cstdlib>
#include <cstring>
#include <locale>
#include <vector>

void *volatile kept;

namespace core {
void set_textdomain_name() { kept = malloc(1); }
}
namespace alloc::detail {
void localtime_cache() { kept = malloc(2); }
}
namespace hashbrown {
void wprintf_table() { kept = malloc(4); }
}
struct textdomain_list {
    char bytes[8];
};

template <class T> T *make() { return new T; }

int main(int count, char **) {
    core::set_textdomain_name(), alloc::detail::localtime_cache(), hashbrown::wprintf_table();
    alignas(8) static char place[sizeof(std::vector<textdomain_list>)];
    kept = new (place) std::vector<textdomain_list>(1);
    kept = make<long double>();
    kept = new char[32];
    kept = strdup("sixty-three characters and a null are sixty-four bytes in all..");
    for (int i = 0; i < 100 && count > 1; i++) kept = new std::locale("C.UTF-8");
}

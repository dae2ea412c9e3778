// Views of known sizes. One line makes two with different names.
#include <Kokkos_Core.hpp>

using Field = Kokkos::View<char *>;

__attribute__((noinline)) static Field make_field(const std::string &name, size_t size) { return Field(name, size); }

int main(int count, char **words) {
    Kokkos::ScopeGuard guard(count, words);
    Kokkos::Profiling::pushRegion("setup");
    Field fields[2];
    for (int index = 0; index < 2; index++) fields[index] = make_field(index ? "velocity" : "density", (index + 1) * 3 << 20);
    Kokkos::Profiling::popRegion();
    for (int step = 0; step < 20; step++) make_field("halo", 1 << 20);
}

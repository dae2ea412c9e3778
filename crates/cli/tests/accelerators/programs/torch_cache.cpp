// Drives PyTorch's real caching allocator through one of three stories.
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdio>
#include <random>
#include <string>
#include <vector>

namespace cache = c10::cuda::CUDACachingAllocator;
// libtorch_cuda would call this.
namespace c10::cuda::_internal { void setHasPrimaryContext(bool (*)(DeviceIndex)); }

using Tensors = std::vector<c10::DataPtr>;
constexpr size_t MIB = 1 << 20;

#define OWNER(name) \
    __attribute__((noipa)) static void name(Tensors &all, size_t size) { all.push_back(cache::get()->allocate(size)); }
OWNER(load_weights) OWNER(run_layer) OWNER(grow_cache)

// Prints the peak of the requested sizes, and PyTorch's own peaks of allocated and reserved bytes.
static void churn() {
    std::mt19937 random(1);
    Tensors weights, tensors;
    std::vector<size_t> sizes;
    size_t live = 8 * MIB, peak = 0;
    load_weights(weights, live);
    for (int step = 0; step < 3000; step++) {
        // The capture of a graph takes its tensors from a private pool.
        bool has_pools = cache::name() == "native";
        if (has_pools && step == 1000) cache::beginAllocateToPool(0, {1, 0}, [](cudaStream_t) { return true; });
        if (has_pools && step == 1100) cache::endAllocateToPool(0, {1, 0});
        size_t largest = random() % 2 ? 100'000 : 3'000'000;
        sizes.push_back(1 + random() % largest);
        run_layer(tensors, sizes.back());
        peak = std::max(peak, live += sizes.back());
        if (tensors.size() > 30) {
            size_t victim = random() % tensors.size();
            live -= sizes[victim];
            tensors.erase(tensors.begin() + victim), sizes.erase(sizes.begin() + victim);
        }
    }
    auto stats = cache::getDeviceStats(0);
    std::printf("%zu %ld %ld\n", peak, stats.allocated_bytes[0].peak, stats.reserved_bytes[0].peak);
}

// First the cache retries by itself, and then the program does.
static void retry() {
    Tensors tensors;
    run_layer(tensors, 120 * MIB), tensors.clear();
    run_layer(tensors, 200 * MIB);
    try {
        grow_cache(tensors, 100 * MIB);
    } catch (const c10::OutOfMemoryError &) {
        tensors.clear(), grow_cache(tensors, 100 * MIB);
        std::puts("retried");
    }
}

static int run_out() {
    Tensors tensors;
    load_weights(tensors, 60 * MIB), load_weights(tensors, 40 * MIB), run_layer(tensors, 30 * MIB);
    try {
        grow_cache(tensors, 130 * MIB);
    } catch (const c10::OutOfMemoryError &) {
        return 1;
    }
    return 0;
}

int main(int, char **words) {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    cache::init(1);
    if (words[1] == std::string("run-out")) return run_out();
    words[1] == std::string("retry") ? retry() : churn();
}

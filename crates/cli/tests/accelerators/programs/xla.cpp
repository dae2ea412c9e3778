// With PLUGIN, a stand-in for XLA's plugin: it has the names of the real allocator's entries, and exports none of them.
// Otherwise a program that opens it.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <map>

#define ENTRY __attribute__((noipa))

#ifdef PLUGIN
namespace tsl {
struct AllocationAttributes { bool retry_on_failure; };

// Hands out multiples of 256 bytes from one region of 8 MiB, and never reuses them.
struct BFCAllocator {
    CUdeviceptr region;
    size_t used = 0;
    std::map<const void *, size_t> sizes;

    ENTRY void *AllocateRaw(size_t alignment, size_t bytes, const AllocationAttributes &) {
        size_t rounded = (bytes + 255) / 256 * 256;
        CUdeviceptr more;
        if (used + rounded > 8 << 20) return cuMemAlloc(&more, size_t{2} << 30), nullptr;
        void *chunk = reinterpret_cast<void *>(region + used);
        return used += sizes[chunk] = rounded, chunk;
    }
    ENTRY void DeallocateRaw(void *chunk) { sizes.erase(chunk); }
    ENTRY __attribute__((used)) size_t AllocatedSize(const void *chunk) const { return sizes.at(chunk); }
};
}  // namespace tsl

ENTRY static void *make_table(tsl::BFCAllocator &from, size_t bytes) { return from.AllocateRaw(64, bytes, {true}); }
ENTRY static void *try_scratch(tsl::BFCAllocator &from, size_t bytes) { return from.AllocateRaw(64, bytes, {false}); }

extern "C" __attribute__((visibility("default"))) void GetPjrtApi() {
    CUcontext context;
    cuDevicePrimaryCtxRetain(&context, 1), cuCtxSetCurrent(context), madvise(nullptr, 0, MADV_NORMAL);
    tsl::BFCAllocator device{}, host{};
    cuMemAlloc(&device.region, 8 << 20), cuMemHostAlloc(reinterpret_cast<void **>(&host.region), 8 << 20, 0);
    make_table(host, 5000);
    void *first = make_table(device, 1000);
    make_table(device, 3 << 20), device.DeallocateRaw(first);
    try_scratch(device, 7 << 20), make_table(device, 6 << 20);
}
#else
int main(int, char **words) { reinterpret_cast<void (*)()>(dlsym(dlopen(words[1], RTLD_NOW), "GetPjrtApi"))(); }
#endif

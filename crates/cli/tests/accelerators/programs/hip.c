/* Each way to allocate and free through HIP. */
#define _GNU_SOURCE
#include "expect.h"
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

static void *address;

static hipMemPool_t new_pool(int device) {
    hipMemPool_t pool;
    hipMemLocation location = {hipMemLocationTypeDevice, device};
    OK(hipMemPoolCreate(&pool, &(hipMemPoolProps){.allocType = hipMemAllocationTypePinned, .location = location}));
    return pool;
}

SCENE before_reset(void) {
    OK(hipMalloc(&address, 7001));
    OK(hipMallocAsync(&address, 200, NULL));
    OK(hipMallocFromPoolAsync(&address, 30, new_pool(0), NULL));
    OK(hipDeviceReset());
    EXPECT("device", 3, 7231, 0);
}

SCENE beside_reset(int device) {
    OK(hipMallocFromPoolAsync(&address, 4000, new_pool(device), NULL));
    OK(hipDeviceReset());
    EXPECT_ON(device, "device", 1, 4000, device ? 4000 : 0);
}

/* Only newer versions of ROCm have these, and the second type of pool, which is managed. */
SCENE located_pools(int device) {
    int (*get)(hipMemPool_t *, hipMemLocation *, int);
    hipMemPool_t pool;
    if ((get = dlsym(RTLD_DEFAULT, "hipMemGetMemPool"))) {
        OK(get(&pool, &(hipMemLocation){hipMemLocationTypeDevice, device}, 1));
        OK(hipMallocFromPoolAsync(&address, 600, pool, NULL));
        EXPECT_ON(device, "device", 1, 600, 600);
    }
    if ((get = dlsym(RTLD_DEFAULT, "hipMemGetDefaultMemPool"))) {
        OK(get(&pool, &(hipMemLocation){hipMemLocationTypeDevice, device}, 2));
        OK(hipMallocFromPoolAsync(&address, 700, pool, NULL));
        EXPECT_ON(device, "managed", 1, 700, 700);
    }
}

SCENE host_extension(void) {
    int (*allocate)(void **, size_t, unsigned) = dlsym(RTLD_DEFAULT, "hipExtHostAlloc");
    if (!allocate) return;
    OK(allocate(&address, 900, 0));
    EXPECT("pinned", 1, 900, 900);
}

SCENE plain(void) {
    size_t pitch, other_pitch;
    hipPitchedPtr volume;
    OK(hipMalloc(&address, 1001));
    OK(hipFree(address));
    OK(hipExtMallocWithFlags(&address, 2002, 0));
    OK(hipMallocPitch(&address, &pitch, 100, 30));
    OK(hipMemAllocPitch(&address, &other_pitch, 600, 2, 4));
    OK(hipMalloc3D(&volume, (hipExtent){100, 3, 5}));
    OK(hipFree(volume.ptr));
    size_t kept = 2002 + pitch * 30 + other_pitch * 2;
    EXPECT("device", 5, 1001 + kept + volume.pitch * 15, kept);
    OK(hipMallocManaged(&address, 3003, hipMemAttachGlobal));
    EXPECT("managed", 1, 3003, 3003);
    OK(hipHostRegister(address = aligned_alloc(4096, 8192), 8192, 0));
    OK(hipHostUnregister(address));
    EXPECT("registered", 1, 8192, 0);
}

SCENE on_the_host(void) {
    OK(hipHostMalloc(&address, 100, 0));
    OK(hipHostFree(address));
    OK(hipHostAlloc(&address, 200, 0));
    OK(hipFreeHost(address));
    OK(hipMallocHost(&address, 400));
    OK(hipFree(address));
    OK(hipMemAllocHost(&address, 800));
    EXPECT("pinned", 4, 1500, 800);
}

SCENE refused(void) {
    RETURNS(hipErrorOutOfMemory, hipMalloc(&address, MIB << 30));
    RETURNS(hipErrorOutOfMemory, hipGetLastError());
    EXPECT("device", 0, 0, 0);
}

SCENE by_look_up(void) {
    int (*look_up)(const char *, void *, int, uint64_t, int *) = dlsym(RTLD_DEFAULT, "hipGetProcAddress");
    __typeof__(&hipMalloc) allocate;
    if (!look_up) return;
    OK(look_up("hipMalloc", &allocate, 600, 0, NULL));
    OK(allocate(&address, 5005));
    EXPECT("device", 1, 5005, 5005);
}

SCENE on_last_device(int device) {
    hipMemGenericAllocationHandle_t handle;
    hipMemLocation location = {hipMemLocationTypeDevice, device};
    OK(hipMallocFromPoolAsync(&address, 100, new_pool(device), NULL));
    OK(hipMemCreate(&handle, 2 * MIB, &(hipMemAllocationProp){.type = hipMemAllocationTypePinned, .location = location}, 0));
    OK(hipMemAddressReserve(&address, 2 * MIB, 0, NULL, 0));
    OK(hipMemMap(address, 2 * MIB, 0, handle, 0));
    OK(hipMemRelease(handle));
    OK(hipMemUnmap(address, 2 * MIB));
    OK(hipSetDevice(device));
    OK(hipMallocAsync(&address, 200, NULL));
    OK(hipFreeAsync(address, NULL));
    OK(hipSetDevice(0));
    EXPECT_ON(device, "device", 3, 2 * MIB + 300, 100);
}

/* The Instinct MI300 and some others have no arrays. */
SCENE arrays(void) {
    hipArray_t array;
    hipMipmappedArray_t levels;
    hipChannelFormatDesc format = {16, 16, 0, 0, hipChannelFormatKindUnsigned};
    if (hipMallocArray(&array, &format, 64, 32, 0)) return;
    OK(hipFreeArray(array));
    OK(hipMalloc3DArray(&array, &format, (hipExtent){10, 20, 30}, 0));
    OK(hipArrayCreate(&array, &(HIP_ARRAY_DESCRIPTOR){7, 9, HIP_AD_FORMAT_FLOAT, 1}));
    OK(hipArrayDestroy(array));
    OK(hipArray3DCreate(&array, &(HIP_ARRAY3D_DESCRIPTOR){3, 5, 7, HIP_AD_FORMAT_HALF, 4}));
    size_t count = 4, bytes = (64 * 32 + 6000 + 63) * 4 + 105 * 8;
    if (!hipMallocMipmappedArray(&levels, &format, (hipExtent){8, 8, 8}, 3, 0)) {
        OK(hipFreeMipmappedArray(levels));
        OK(hipMipmappedArrayCreate(&levels, &(HIP_ARRAY3D_DESCRIPTOR){4, 4, 0, HIP_AD_FORMAT_FLOAT, 1}, 2));
        OK(hipMipmappedArrayDestroy(levels));
        count += 2, bytes += (512 + 64 + 8 + 16 + 4) * 4;
    }
    EXPECT("device", count, bytes, 6000 * 4 + 105 * 8);
}

int main(void) {
    int devices;
    OK(hipGetDeviceCount(&devices));
    beside_reset(devices - 1);
    before_reset();
    located_pools(devices - 1);
    host_extension();
    plain();
    on_the_host();
    refused();
    by_look_up();
    on_last_device(devices - 1);
    arrays();
}

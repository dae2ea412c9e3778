/* A stand-in for libamdhip64. Like the real one, it calls its own exported functions, and every call overwrites the
 * last error. */
#include "stand_in.h"
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

static __thread int current;
static __thread hipError_t last_error;

#define OK(...) { __VA_ARGS__; return last_error = hipSuccess; }
#define HANDLE(out) OK(*(void **)out = new_handle())

hipError_t hipGetLastError(void) { return last_error; }
hipError_t hipGetDeviceCount(int *count) OK(*count = DEVICES)
hipError_t hipSetDevice(int device) OK(current = device)
hipError_t hipGetDevice(int *device) OK(*device = current)
hipError_t hipDeviceGetName(char *name, int length, hipDevice_t device) OK(snprintf(name, length, "Stand-in %d", device))
hipError_t hipDeviceReset(void) OK()
hipError_t hipDeviceSynchronize(void) OK()
hipError_t hipMemcpy(void *to, const void *from, size_t bytes, hipMemcpyKind kind) OK(memcpy(to, from, bytes))
hipError_t hipGetProcAddress(const char *name, void **function, int version, uint64_t flags, int *found)
    OK(*function = dlsym(dlopen("libamdhip64.so", RTLD_NOW | RTLD_NOLOAD), name))

hipError_t hipMalloc(void **address, size_t bytes) { return last_error = (*address = take(bytes)) ? hipSuccess : hipErrorOutOfMemory; }
hipError_t hipExtMallocWithFlags(void **address, size_t bytes, unsigned flags) { return hipMalloc(address, bytes); }
hipError_t hipMallocManaged(void **address, size_t bytes, unsigned flags) { return hipMalloc(address, bytes); }
hipError_t hipHostMalloc(void **address, size_t bytes, unsigned flags) { return hipMalloc(address, bytes); }
hipError_t hipHostAlloc(void **address, size_t bytes, unsigned flags) { return hipHostMalloc(address, bytes, flags); }
hipError_t hipMallocHost(void **address, size_t bytes) { return hipHostMalloc(address, bytes, 0); }
hipError_t hipMemAllocHost(void **address, size_t bytes) { return hipHostMalloc(address, bytes, 0); }
hipError_t hipMallocPitch(void **address, size_t *pitch, size_t width, size_t height) {
    return hipMalloc(address, (*pitch = pitch_of(width)) * height);
}
hipError_t hipMemAllocPitch(hipDeviceptr_t *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    return hipMallocPitch(address, pitch, width, height);
}
hipError_t hipMalloc3D(hipPitchedPtr *out, hipExtent extent) {
    return hipMallocPitch(&out->ptr, &out->pitch, extent.width, extent.height * extent.depth);
}
hipError_t hipFree(void *address) OK(free(address))
hipError_t hipHostFree(void *address) { return hipFree(address); }
hipError_t hipFreeHost(void *address) { return hipFree(address); }
hipError_t hipHostRegister(void *address, size_t bytes, unsigned flags) OK()
hipError_t hipHostUnregister(void *address) OK()

hipError_t hipMallocAsync(void **address, size_t bytes, hipStream_t stream) { return hipMalloc(address, bytes); }
hipError_t hipMallocFromPoolAsync(void **address, size_t bytes, hipMemPool_t pool, hipStream_t stream) { return hipMalloc(address, bytes); }
hipError_t hipFreeAsync(void *address, hipStream_t stream) { return hipFree(address); }
hipError_t hipMemPoolCreate(hipMemPool_t *pool, const hipMemPoolProps *properties) HANDLE(pool)

/* These are newer than the header. */
hipError_t hipExtHostAlloc(void **address, size_t bytes, unsigned flags) { return hipHostMalloc(address, bytes, flags); }
hipError_t hipMemGetDefaultMemPool(hipMemPool_t *pool, hipMemLocation *location, hipMemAllocationType type) HANDLE(pool)
hipError_t hipMemGetMemPool(hipMemPool_t *pool, hipMemLocation *location, hipMemAllocationType type) HANDLE(pool)
hipError_t hipGraphAddMemAllocNode(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t count, void *parameters) HANDLE(node)
hipError_t hipGraphLaunch_spt(hipGraphExec_t graph, hipStream_t stream) OK()
hipError_t hipDeviceGetGraphMemAttribute(int device, int attribute, void *bytes) OK(*(uint64_t *)bytes = attribute == 3 ? 32 << 20 : 0)

hipError_t hipMallocArray(hipArray **array, const hipChannelFormatDesc *format, size_t width, size_t height, unsigned flags) HANDLE(array)
hipError_t hipMalloc3DArray(hipArray **array, const hipChannelFormatDesc *format, hipExtent extent, unsigned flags) HANDLE(array)
hipError_t hipMallocMipmappedArray(hipMipmappedArray_t *array, const hipChannelFormatDesc *format, hipExtent extent, unsigned levels,
                                   unsigned flags) HANDLE(array)
hipError_t hipArrayCreate(hipArray **array, const HIP_ARRAY_DESCRIPTOR *descriptor) HANDLE(array)
hipError_t hipArray3DCreate(hipArray **array, const HIP_ARRAY3D_DESCRIPTOR *descriptor) HANDLE(array)
hipError_t hipMipmappedArrayCreate(hipMipmappedArray_t *array, HIP_ARRAY3D_DESCRIPTOR *descriptor, unsigned levels) HANDLE(array)
hipError_t hipFreeArray(hipArray *array) OK(free(array))
hipError_t hipArrayDestroy(hipArray *array) OK(free(array))
hipError_t hipFreeMipmappedArray(hipMipmappedArray_t array) OK(free(array))
hipError_t hipMipmappedArrayDestroy(hipMipmappedArray_t array) OK(free(array))

hipError_t hipMemAddressReserve(void **address, size_t bytes, size_t alignment, void *wanted, unsigned long long flags)
    OK(*address = (void *)(1ull << 40))
hipError_t hipMemCreate(hipMemGenericAllocationHandle_t *handle, size_t bytes, const hipMemAllocationProp *properties,
                        unsigned long long flags) HANDLE(handle)
hipError_t hipMemRelease(hipMemGenericAllocationHandle_t handle) OK()
hipError_t hipMemMap(void *address, size_t bytes, size_t offset, hipMemGenericAllocationHandle_t handle, unsigned long long flags) OK()
hipError_t hipMemUnmap(void *address, size_t bytes) OK()

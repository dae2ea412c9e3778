/* What PyTorch's caching allocator asks of libcudart.so.13, over the stand-in driver. The device has room for 256 MiB of
 * cudaMalloc. The test has the linker make every other function `succeed`. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <malloc.h>

enum { CAPACITY = 256 << 20, BEYOND_THE_DRIVER = (1 << 30) + 1 };

static size_t used;

#define OK(...) { __VA_ARGS__; return cudaSuccess; }

int succeed(void) { return 0; }

/* The stand-in driver's blocks are the heap's, and PyTorch asks for whole MiB. */
static size_t size_of(void *block) { return malloc_usable_size(block) >> 20 << 20; }

static cudaError_t attach(void) {
    static CUcontext context;
    if (!context) cuDevicePrimaryCtxRetain(&context, 0);
    return (cudaError_t)cuCtxSetCurrent(context);
}

cudaError_t cudaMalloc(void **block, size_t bytes) {
    attach();
    CUresult status = cuMemAlloc((CUdeviceptr *)block, used + bytes > CAPACITY ? BEYOND_THE_DRIVER : bytes);
    if (!status) used += size_of(*block);
    return (cudaError_t)status;
}
cudaError_t cudaFree(void *block) OK(used -= size_of(block); cuMemFree((CUdeviceptr)block))
cudaError_t cudaMallocAsync(void **block, size_t bytes, cudaStream_t stream) {
    return attach(), (cudaError_t)cuMemAllocAsync((CUdeviceptr *)block, bytes > CAPACITY / 2 ? BEYOND_THE_DRIVER : bytes, stream);
}
cudaError_t cudaFreeAsync(void *block, cudaStream_t stream) OK(cuMemFreeAsync((CUdeviceptr)block, stream))
cudaError_t cudaGetDeviceCount(int *count) OK(*count = 1)
cudaError_t cudaGetDevice(int *device) OK(attach(); *device = 0)
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) OK(*free = CAPACITY - used; *total = CAPACITY)
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) OK(properties->totalGlobalMem = 1 << 30)
cudaError_t cudaDriverGetVersion(int *version) OK(*version = CUDA_VERSION)
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) OK(*least = 0; *greatest = -1)
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) OK(*status = 0)
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found) {
    cuGetProcAddress(name, function, CUDA_VERSION, flags, NULL);
    OK(*function = *function ? *function : (void *)succeed; *found = cudaDriverEntryPointSuccess)
}

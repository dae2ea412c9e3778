// Builds and runs a kernel, and releases all that it makes. Each argument names something that it then loses.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char **words;
static void *volatile block;
static atomic_int is_complete;

static int is_asked(const char *word) {
    for (char **each = words; *each; each++)
        if (!strcmp(*each, word)) return 1;
    return 0;
}

// The driver calls this on a thread of its own.
static void completed(cl_event event, cl_int status, void *state) {
    if (is_asked("callback")) block = malloc(1), block = NULL;
    is_complete = 1;
}

static void run(cl_context context, cl_device_id device) {
    const char *source = "kernel void twice(global int *values) { values[get_global_id(0)] *= 2; }";
    int values[] = {1, 2, 3, 4};
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, NULL, NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "twice", NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    cl_event event, start = clCreateUserEvent(context, NULL);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){4}, NULL, 1, &start, &event);
    clSetEventCallback(event, CL_COMPLETE, completed, NULL);
    clSetUserEventStatus(start, CL_COMPLETE);
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL);
    clFinish(queue);
    while (!is_complete) usleep(1000);
    assert(values[3] == 8);
    clReleaseEvent(start);
    if (!is_asked("event")) clReleaseEvent(event);
    if (!is_asked("kernel")) clReleaseKernel(kernel);
    if (!is_asked("program")) clReleaseProgram(program);
    if (!is_asked("buffer")) clReleaseMemObject(buffer);
    if (!is_asked("queue")) clReleaseCommandQueue(queue);
}

int main(int count, char **arguments) {
    cl_platform_id platform;
    cl_device_id device;
    words = arguments + 1;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    run(context, device);
    if (!is_asked("context")) clReleaseContext(context);
}

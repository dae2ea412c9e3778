// Each block's size says which ranges it is in: the test has the table.
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdlib.h>

void *volatile kept;

static void *end_range(void *range) { return nvtxRangeEnd(*(nvtxRangeId_t *)range), NULL; }

int main(void) {
    nvtxRangePushA("load");
    kept = malloc(1001);
    nvtxRangePushW(L"d\u00e9coder");
    kept = malloc(1002);
    nvtxRangePop();

    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(domain, "step");
    nvtxDomainRangePushEx(domain, &event);
    kept = malloc(1003);
    // Each domain has a stack of its own, so "load" ends here, and waits for "solver:step".
    nvtxRangePop();
    nvtxDomainRangePop(domain);
    kept = malloc(1004);

    nvtxRangeId_t range = nvtxRangeStartA("request");
    kept = malloc(1005);
    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &range), pthread_join(thread, NULL);
    kept = malloc(1006);
    nvtxRangePop();
    nvtxMarkA("done");
}

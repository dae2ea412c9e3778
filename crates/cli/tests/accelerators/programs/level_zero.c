/* Each way to allocate and free through Level Zero. With an argument, also what needs another's memory or a newer driver. */
#include "expect.h"
#include <level_zero/ze_api.h>
#ifdef BY_TABLES
#include "level_zero_tables.h"
#else
#define fetch_tables()
#endif

static const ze_device_mem_alloc_desc_t ON_DEVICE = {ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
static const ze_host_mem_alloc_desc_t ON_HOST = {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
static ze_driver_handle_t driver;
static ze_device_handle_t devices[2];
static ze_context_handle_t context;
static void *address;

static void new_context(void) { OK(zeContextCreate(driver, &(ze_context_desc_t){ZE_STRUCTURE_TYPE_CONTEXT_DESC}, &context)); }

SCENE plain(void) {
    OK(zeMemAllocDevice(context, &ON_DEVICE, 1001, 0, devices[0], &address));
    OK(zeMemFree(context, address));
    OK(zeMemAllocDevice(context, &ON_DEVICE, 2002, 0, devices[0], &address));
    EXPECT("device", 2, 3003, 2002);
    OK(zeMemAllocShared(context, &ON_DEVICE, &ON_HOST, 3003, 0, devices[0], &address));
    EXPECT("managed", 1, 3003, 3003);
    OK(zeMemAllocHost(context, &ON_HOST, 4004, 0, &address));
    ze_memory_free_ext_desc_t policy = {ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC, NULL, ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE};
    OK(zeMemFreeExt(context, &policy, address));
    EXPECT_ON(-1, "pinned", 1, 4004, 0);
}

SCENE physical(void) {
    ze_physical_mem_handle_t memory;
    OK(zePhysicalMemCreate(context, devices[0], &(ze_physical_mem_desc_t){ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, .size = 2 * MIB}, &memory));
    OK(zePhysicalMemDestroy(context, memory));
    EXPECT("device", 1, 2 * MIB, 0);
}

/* Some data-centre devices have no images. */
SCENE images(void) {
    ze_image_handle_t image;
    ze_image_desc_t descriptor = {ZE_STRUCTURE_TYPE_IMAGE_DESC, .type = ZE_IMAGE_TYPE_2DARRAY, .width = 10, .height = 20, .depth = 1,
                                  .format.layout = ZE_IMAGE_FORMAT_LAYOUT_16_16_16_16, .arraylevels = 3};
    if (zeImageCreate(context, devices[0], &descriptor, &image)) return;
    OK(zeImageDestroy(image));
    descriptor.type = ZE_IMAGE_TYPE_3D, descriptor.depth = 7, descriptor.arraylevels = 0;
    OK(zeImageCreate(context, devices[0], &descriptor, &image));
    EXPECT("device", 2, 200 * 8 * (3 + 7), 200 * 8 * 7);
}

SCENE destroyed_context(int device) {
    ze_device_handle_t part = devices[device];
    OK(zeDeviceGetSubDevices(devices[device], &(uint32_t){1}, &part));
    new_context();
    OK(zeMemAllocDevice(context, &ON_DEVICE, 5005, 0, part, &address));
    OK(zeContextDestroy(context));
    EXPECT_ON(device, "device", 1, 5005, 0);
}

SCENE existing_memory(void) {
    ze_external_memory_import_fd_t import = {ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD};
    struct { int type; void *next, *start; uint64_t bytes; } own = {0x20037, NULL, aligned_alloc(4096, 4096), 4096};
    OK(zeMemAllocDevice(context, &(ze_device_mem_alloc_desc_t){ON_DEVICE.stype, &import}, MIB, 0, devices[0], &address));
    OK(zeMemFree(context, address));
    OK(zeMemAllocHost(context, &(ze_host_mem_alloc_desc_t){ON_HOST.stype, &own}, 4096, 0, &address));
    EXPECT_ON(-1, "registered", 1, 4096, 4096);
    RETURNS(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, zeMemAllocDevice(context, &ON_DEVICE, MIB << 30, 0, devices[0], &address));
}

/* These are newer than the header: an image over a block, as a bindless one asks for it, and layouts of 3 components. */
SCENE newer_images(void) {
    ze_image_handle_t image;
    OK(zeMemAllocDevice(context, &ON_DEVICE, 6400, 0, devices[0], &address));
    struct { int type; void *next, *block; } pitched = {0x2001f, NULL, address};
    struct { int type; void *next; uint32_t flags; } bindless = {0x2001e, &pitched, 1};
    ze_image_desc_t descriptor = {ZE_STRUCTURE_TYPE_IMAGE_DESC, &bindless, .type = ZE_IMAGE_TYPE_2D, .width = 10, .height = 10};
    OK(zeImageCreate(context, devices[0], &descriptor, &image));
    OK(zeImageDestroy(image));
    bindless.next = NULL;
    for (descriptor.format.layout = 43; descriptor.format.layout <= 45; descriptor.format.layout++)
        OK(zeImageCreate(context, devices[0], &descriptor, &image));
    EXPECT("device", 4, 6400 + 100 * (3 + 6 + 12), 6400 + 100 * (3 + 6 + 12));
}

int main(int count, char **words) {
    uint32_t device_count = 2;
    OK(zeInit(0));
    fetch_tables();
    OK(zeDriverGet(&(uint32_t){1}, &driver));
    OK(zeDeviceGet(driver, &device_count, devices));
    new_context();
    plain();
    physical();
    images();
    if (count > 1) existing_memory(), newer_images();
    destroyed_context(device_count - 1);
}

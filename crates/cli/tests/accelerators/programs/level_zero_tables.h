/* Sends a program's calls through the loader's dispatch tables. With THEN_DLSYM it then replaces
 * their entries, as the static loader in Intel's SYCL runtime does. TABLES_FROM names another library to ask. */
#include <dlfcn.h>
#include <level_zero/ze_ddi.h>

static ze_dditable_t tables;

#define FETCH(name) OK(((ze_pfnGet##name##ProcAddrTable_t)dlsym(library, "zeGet" #name "ProcAddrTable"))(ZE_API_VERSION_CURRENT, &tables.name))
#define REPLACE(name, call) tables.name.pfn##call = dlsym(library, "ze" #name #call)

static void fetch_tables(void) {
    void *library = dlopen(getenv("TABLES_FROM") ?: "libze_loader.so.1", RTLD_NOW);
    FETCH(Device);
    FETCH(Context);
    FETCH(Mem);
    FETCH(Image);
    FETCH(PhysicalMem);
    if (!getenv("THEN_DLSYM")) return;
    REPLACE(Device, Get), REPLACE(Device, GetSubDevices), REPLACE(Context, Destroy);
    REPLACE(Mem, AllocDevice), REPLACE(Mem, AllocShared), REPLACE(Mem, AllocHost), REPLACE(Mem, Free), REPLACE(Mem, FreeExt);
    REPLACE(Image, Create), REPLACE(Image, Destroy), REPLACE(PhysicalMem, Create), REPLACE(PhysicalMem, Destroy);
}

#define zeDeviceGet tables.Device.pfnGet
#define zeDeviceGetSubDevices tables.Device.pfnGetSubDevices
#define zeContextDestroy tables.Context.pfnDestroy
#define zeMemAllocDevice tables.Mem.pfnAllocDevice
#define zeMemAllocShared tables.Mem.pfnAllocShared
#define zeMemAllocHost tables.Mem.pfnAllocHost
#define zeMemFree tables.Mem.pfnFree
#define zeMemFreeExt tables.Mem.pfnFreeExt
#define zeImageCreate tables.Image.pfnCreate
#define zeImageDestroy tables.Image.pfnDestroy
#define zePhysicalMemCreate tables.PhysicalMem.pfnCreate
#define zePhysicalMemDestroy tables.PhysicalMem.pfnDestroy

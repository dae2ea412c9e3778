// Sweeps sends, collectives and one-sided calls over random layouts and over the four types of memory.
//
//   memline sdk sdk
//   mpicc sweep.c $(PKG_CONFIG_PATH=$PWD/sdk/lib/pkgconfig pkg-config --cflags --libs memline-testkit)
//   mpirun -n 4 ./a.out [-seed=1] [-types=MPI_INT,...] [-count=360] [-layouts=3] [-memtype=random|host|...]
//
// To see a failure, add -corrupt, which spoils one element, or -leak, which loses one buffer.
#include <mpi.h>
#include <stdlib.h>

#include "dtpools.h"
#include "mtest_common.h"

static int rank, ranks, errors, checks;
static bool corrupts, leaks;
static MPI_Aint count;

typedef struct {
    DTP_obj_s layout;
    mtest_mem_type_e memory;
    size_t bytes;
    char *host, *device;
} Buffer;

// The three arguments by which MPI knows a buffer.
#define MESSAGE(buffer) (buffer).device + (buffer).layout.DTP_buf_offset, SHAPE((buffer).layout)
#define SHAPE(layout) (int)(layout).DTP_type_count, (layout).DTP_datatype

// The kit has already said what is wrong.
static void require(int code) {
    if (code != DTP_SUCCESS) MPI_Abort(MPI_COMM_WORLD, 2);
}

static Buffer allocate(DTP_obj_s layout, mtest_mem_type_e memory, size_t bytes) {
    void *host, *device;
    if (leaks && rank == ranks - 1) MTestMalloc(100, memory, NULL, &device, rank), leaks = false;
    MTestMalloc(bytes, memory, &host, &device, rank);
    Buffer buffer = {layout, memory, bytes, (char *)host, (char *)device};
    return buffer;
}

static void fill(Buffer buffer, MPI_Aint offset, int start, int stride) {
    require(DTP_obj_buf_init(buffer.layout, buffer.host + offset, start, stride, count));
    MTestCopyContent(buffer.host + offset, buffer.device + offset, buffer.layout.DTP_bufsize, buffer.memory);
}

// Each rank sends values of its own.
static void fill_own(Buffer buffer) { fill(buffer, 0, 1000 * rank, 1); }
static void wipe(Buffer buffer) { fill(buffer, 0, -1, -1); }

static void check(const char *call, Buffer buffer, MPI_Aint offset, int sender) {
    MTestCopyContent(buffer.device + offset, buffer.host + offset, buffer.layout.DTP_bufsize, buffer.memory);
    if (corrupts && rank == ranks - 1 && checks == 0) require(DTP_obj_buf_init(buffer.layout, buffer.host, -7, 1, 1));
    checks++;
    if (DTP_obj_buf_check(buffer.layout, buffer.host + offset, 1000 * sender, 1, count) == DTP_SUCCESS) return;
    printf("  after %s, in %s memory\n", call, MTest_memtype_name(buffer.memory));
    errors++;
}

static void send_around(Buffer from, Buffer to) {
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    fill_own(from), wipe(to);
    MPI_Sendrecv(MESSAGE(from), right, 0, MESSAGE(to), left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check("MPI_Sendrecv", to, 0, left);
}

static void broadcast(Buffer from, Buffer to) {
    Buffer own = rank == 0 ? from : to;
    fill_own(from), wipe(to);
    MPI_Bcast(MESSAGE(own), 0, MPI_COMM_WORLD);
    check("MPI_Bcast", own, 0, 0);
}

static void gather(DTP_pool_s pool, Buffer from, mtest_mem_type_e memory) {
    DTP_obj_s plain;
    MPI_Aint lower, extent;
    require(DTP_obj_create_custom(pool, &plain, NULL));
    MPI_Type_get_extent(pool.DTP_base_type, &lower, &extent);
    Buffer all = allocate(plain, memory, ranks * count * extent);
    fill_own(from);
    for (int sender = 0; sender < ranks; sender++) fill(all, sender * count * extent, -1, -1);
    MPI_Allgather(MESSAGE(from), MESSAGE(all), MPI_COMM_WORLD);
    for (int sender = 0; sender < ranks; sender++) check("MPI_Allgather", all, sender * count * extent, sender);
    MTestFree(all.memory, all.host, all.device);
    require(DTP_obj_free(plain));
}

// Ends the window's epoch. Before version 5, Open MPI can leak the datatype that MPI_Get receives into, unless that is predefined.
static void get(Buffer origin, int from, DTP_obj_s layout, MPI_Win window) {
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
    int bytes, position = 0;
    MPI_Pack_size(SHAPE(layout), MPI_COMM_WORLD, &bytes);
    void *packed = malloc(bytes);
    MPI_Get(packed, bytes, MPI_PACKED, from, layout.DTP_buf_offset, SHAPE(layout), window);
    MPI_Win_fence(0, window);
    MPI_Unpack(packed, bytes, &position, MESSAGE(origin), MPI_COMM_WORLD);
    free(packed);
#else
    MPI_Get(MESSAGE(origin), from, layout.DTP_buf_offset, SHAPE(layout), window);
    MPI_Win_fence(0, window);
#endif
}

// Every rank has drawn the same layouts, so it knows its target's.
static void put_and_get(Buffer origin, Buffer target) {
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    MPI_Win window;
    fill_own(origin), wipe(target);
    MPI_Win_create(target.device, target.bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(MESSAGE(origin), right, target.layout.DTP_buf_offset, SHAPE(target.layout), window);
    MPI_Win_fence(0, window);
    wipe(origin);
    get(origin, right, target.layout, window);
    MPI_Win_free(&window);
    check("MPI_Put", target, 0, left);
    check("MPI_Get", origin, 0, rank);
}

static void sweep_once(DTP_pool_s pool, mtest_mem_type_e memory) {
    Buffer ends[2];
    for (int end = 0; end < 2; end++) {
        DTP_obj_s layout;
        require(DTP_obj_create(pool, &layout, MTestDefaultMaxBufferSize()));
        ends[end] = allocate(layout, memory == MTEST_MEM_TYPE__RANDOM ? MTest_memtype_random() : memory, layout.DTP_bufsize);
    }
    send_around(ends[0], ends[1]);
    broadcast(ends[0], ends[1]);
    gather(pool, ends[0], ends[1].memory);
    put_and_get(ends[0], ends[1]);
    for (int end = 0; end < 2; end++) {
        MTestFree(ends[end].memory, ends[end].host, ends[end].device);
        require(DTP_obj_free(ends[end].layout));
    }
}

int main(int argc, char **argv) {
    MTest_init_visibility_gpu();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    MTestArgList *arguments = MTestArgListCreate(argc, argv);
    int seed = MTestArgListGetInt_with_default(arguments, "seed", 1), type_count, all_errors;
    int layouts = MTestArgListGetInt_with_default(arguments, "layouts", 3);
    const char *names = MTestArgListGetString_with_default(arguments, "types", "MPI_INT,MPI_INT:4+MPI_DOUBLE:8");
    char **types = MTestParseStringList(names, &type_count);
    mtest_mem_type_e first = MTEST_MEM_TYPE__UNREGISTERED_HOST, last = MTEST_MEM_TYPE__SHARED;
    mtest_mem_type_e named = MTestArgListGetMemType(arguments, "memtype");
    if (MTestArgListSearch(arguments, "memtype") && named != MTEST_MEM_TYPE__ALL) first = last = named;
    count = MTestArgListGetLong_with_default(arguments, "count", 360);
    corrupts = MTestArgListSearch(arguments, "corrupt") != NULL;
    leaks = MTestArgListSearch(arguments, "leak") != NULL;

    for (int type = 0; type < type_count; type++)
        for (int memory = first; memory <= (int)last; memory++) {
            DTP_pool_s pool;
            require(DTP_pool_create(types[type], count, seed++, &pool));
            for (int turn = 0; turn < layouts; turn++) sweep_once(pool, (mtest_mem_type_e)memory);
            require(DTP_pool_free(pool));
        }

    MPI_Allreduce(&errors, &all_errors, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d checks on each of %d ranks, %d failed\n", checks, ranks, all_errors);
    MTestFreeStringList(types, type_count);
    MTestArgListDestroy(arguments);
    MPI_Finalize();
    MTest_finalize_gpu();
    return all_errors != 0;
}

// Uses much of MPI and frees all that it makes. Each argument names a function that then loses one object.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static int rank, ranks, left, right;
static char **words;
static MPI_Comm world;
static int from[1 << 16], to[1 << 16];
static void *volatile block;

static int is_asked(const char *word) {
    for (char **each = words; *each; each++)
        if (!strcmp(*each, word)) return 1;
    return 0;
}
#define UNLESS_LOST(...) \
    if (!is_asked(__func__)) __VA_ARGS__
// Loses one byte of the program's own.
#define MAYBE_LOSE_A_BYTE() (block = is_asked(__func__) ? malloc(1) : NULL, block = NULL)

static void talk(MPI_Comm comm) {
    for (int count = 1; count <= 1 << 14; count <<= 7) {
        MPI_Request requests[2];
        MPI_Irecv(to, count, MPI_INT, left, 0, comm, &requests[0]);
        MPI_Isend(from, count, MPI_INT, right, 0, comm, &requests[1]);
        MPI_Status statuses[2];
        MPI_Waitall(2, requests, statuses);
        MPI_Allreduce(from, to, count, MPI_INT, MPI_SUM, comm);
        MPI_Bcast(from, count, MPI_INT, 0, comm);
    }
    MPI_Request request;
    MPI_Ibarrier(comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Alltoall(from, 1, MPI_INT, to, 1, MPI_INT, comm);
}

static void duplicate(void) {
    MPI_Comm comm;
    MPI_Comm_dup(world, &comm);
    talk(comm);
    UNLESS_LOST(MPI_Comm_free(&comm));
}

static void split(void) {
    MPI_Comm comm;
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    UNLESS_LOST(MPI_Comm_free(&comm));
}

static void cartesian(void) {
    MPI_Comm comm;
    MPI_Cart_create(world, 1, &ranks, (int[]){1}, 0, &comm);
    MPI_Neighbor_allgather(from, 1, MPI_INT, to, 1, MPI_INT, comm);
    UNLESS_LOST(MPI_Comm_free(&comm));
}

static void datatype(void) {
    MPI_Datatype type;
    MPI_Type_vector(100, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(from, 1, type, right, 0, to, 1, type, left, 0, world, MPI_STATUS_IGNORE);
    UNLESS_LOST(MPI_Type_free(&type));
}

static void group(void) {
    MPI_Group all, first;
    MPI_Comm_group(world, &all);
    MPI_Group_incl(all, 1, (int[]){0}, &first);
    MPI_Group_free(&all);
    UNLESS_LOST(MPI_Group_free(&first));
}

static void info(void) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "key", "value");
    UNLESS_LOST(MPI_Info_free(&hints));
}

static void memory(void) {
    void *buffer;
    MPI_Alloc_mem(1000, MPI_INFO_NULL, &buffer);
    UNLESS_LOST(MPI_Free_mem(buffer));
}

static void window(void) {
    MPI_Win win;
    MPI_Win_create(to, sizeof to, sizeof *to, MPI_INFO_NULL, world, &win);
    MPI_Win_fence(0, win);
    MPI_Put(from, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    UNLESS_LOST(MPI_Win_free(&win));
}

static void file(void) {
    MPI_File handle;
    MPI_File_open(world, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &handle);
    MPI_File_write_at_all(handle, rank * sizeof(int), from, 1, MPI_INT, MPI_STATUS_IGNORE);
    UNLESS_LOST(MPI_File_close(&handle));
}

// More than either MPI has ready.
enum { REQUESTS = 2000 };

static void persistent_requests(void) {
    static MPI_Request requests[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) MPI_Send_init(from, 1, MPI_INT, right, 0, world, &requests[i]);
    for (int i = 0; i < REQUESTS; i++) UNLESS_LOST(MPI_Request_free(&requests[i]));
}

static void collective_request(void) {
    MPI_Request request;
    MPI_Iallreduce(from, to, 100, MPI_INT, MPI_SUM, world, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void reduction(void *in, void *out, int *count, MPI_Datatype *type) {
    static int calls;
    if (!calls++) MAYBE_LOSE_A_BYTE();
}

static void operation(void) {
    MPI_Op op;
    MPI_Op_create(reduction, 1, &op);
    MPI_Allreduce(from, to, 1, MPI_INT, op, world);
    UNLESS_LOST(MPI_Op_free(&op));
}

// MPI_Finalize calls this.
static int attribute_deletion(MPI_Comm comm, int key, void *value, void *state) {
    MAYBE_LOSE_A_BYTE();
    return MPI_SUCCESS;
}

static void attribute(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, attribute_deletion, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    UNLESS_LOST(MPI_Comm_free_keyval(&key));
}

int main(int count, char **arguments) {
    words = arguments + 1;
    MPI_Init(&count, &arguments);
    world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    // What MPI makes on first use is then made inside calls that create objects.
    void (*const steps[])(void) = {
        duplicate, split, cartesian, datatype, group, info, memory, window, file,
        persistent_requests, collective_request, operation, attribute,
    };
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) steps[i]();
    talk(world);
    MPI_Finalize();
}

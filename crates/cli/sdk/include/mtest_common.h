/* Arguments, and buffers in every kind of memory, for MPI tests. The names are those of MPICH's test suite.
 *
 * A function that cannot do its job says why on standard error and exits: with 255 for an argument, and else with 1.
 */
#ifndef MEMLINE_MTEST_COMMON_H
#define MEMLINE_MTEST_COMMON_H

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    MTEST_MEM_TYPE__UNSET,             /* any word but those below */
    MTEST_MEM_TYPE__UNREGISTERED_HOST, /* host */
    MTEST_MEM_TYPE__REGISTERED_HOST,   /* reg_host */
    MTEST_MEM_TYPE__DEVICE,            /* device */
    MTEST_MEM_TYPE__SHARED,            /* shared */
    MTEST_MEM_TYPE__RANDOM,            /* random: the test is to call MTest_memtype_random */
    MTEST_MEM_TYPE__ALL                /* all: the test is to go through the types */
} mtest_mem_type_e;

/* Words of the form -key=value, or -key for -key=1. The first of a key counts. Null is the empty list. */
typedef void MTestArgList;

MTestArgList *MTestArgListCreate(int argc, char *argv[]);
/* From words with white space between them. */
MTestArgList *MTestArgListCreate_arg(const char *words);
/* Frees the values too. */
void MTestArgListDestroy(MTestArgList *list);

/* Null if the key is missing. A key is given without its dash. */
char *MTestArgListSearch(MTestArgList *list, const char *key);
/* These three exit if the key is missing. Numbers are read as by atoi and atol. */
char *MTestArgListGetString(MTestArgList *list, const char *key);
int MTestArgListGetInt(MTestArgList *list, const char *key);
long MTestArgListGetLong(MTestArgList *list, const char *key);
const char *MTestArgListGetString_with_default(MTestArgList *list, const char *key, const char *otherwise);
int MTestArgListGetInt_with_default(MTestArgList *list, const char *key, int otherwise);
long MTestArgListGetLong_with_default(MTestArgList *list, const char *key, long otherwise);
/* Host memory if the key is missing. */
mtest_mem_type_e MTestArgListGetMemType(MTestArgList *list, const char *key);

/* The items between commas, empty ones too. Give the first result to free, and the second to MTestFreeStringList. */
int *MTestParseIntList(const char *text, int *count);
char **MTestParseStringList(const char *text, int *count);
void MTestFreeStringList(char **items, int count);

/* The next of the four real types, in a sequence that is the same in every process. */
mtest_mem_type_e MTest_memtype_random(void);
const char *MTest_memtype_name(mtest_mem_type_e type);

/* 1 for a predefined datatype, and 0 for a derived one. */
static __inline__ int MTestIsBasicDtype(MPI_Datatype type) {
    int integers, addresses, datatypes, combiner;
    return MPI_Type_get_envelope(type, &integers, &addresses, &datatypes, &combiner) == MPI_SUCCESS &&
           combiner == MPI_COMBINER_NAMED;
}

/* 1 GiB, or the bytes in MPITEST_MAXBUFFER. */
MPI_Aint MTestDefaultMaxBufferSize(void);

/* Gives `devicebuf` for MPI, and `hostbuf` to fill and check, unless that is null. They differ only for device
 * memory. `device` is taken modulo the number of devices. */
void MTestAlloc(size_t size, mtest_mem_type_e type, void **hostbuf, void **devicebuf, bool zeroed, int device);
#define MTestMalloc(size, type, hostbuf, devicebuf, device) MTestAlloc(size, type, hostbuf, devicebuf, false, device)
#define MTestCalloc(size, type, hostbuf, devicebuf, device) MTestAlloc(size, type, hostbuf, devicebuf, true, device)
/* The type must be the one that the buffer was allocated with. */
void MTestFree(mtest_mem_type_e type, void *hostbuf, void *devicebuf);
/* For device memory it copies, in either direction, and waits. For the other types it does nothing. */
void MTestCopyContent(const void *source, void *destination, size_t size, mtest_mem_type_e type);

/* Sets ZE_AFFINITY_MASK as the MTEST_GPU_VISIBILITY variables ask. Call it before MPI or any thread starts. */
void MTest_init_visibility_gpu(void);
/* Releases Level Zero's contexts. Exit does that too, for every back end. */
void MTest_finalize_gpu(void);

/* Draws and drops `count` objects, to keep a rank in step with those that use them. It gives 0, or 1 after a failure,
 * and needs dtpools.h. */
#define MTEST_CREATE_AND_FREE_DTP_OBJS(pool, count) memline_testkit_skip_(pool, count, MTestDefaultMaxBufferSize())

#ifdef __cplusplus
}
#endif
#endif

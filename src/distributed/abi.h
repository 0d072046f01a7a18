/* What we use of Open MPI 3 to 5, and of NCCL, whose interface RCCL shares. See gpu/drivers/vendor.h. */
#ifndef TN_DISTRIBUTED_ABI_H
#define TN_DISTRIBUTED_ABI_H

#include <stddef.h>

/* clang-format off */

#define TN_MPI_TYPES(X)                                   \
  X(MPI_Comm, struct ompi_communicator_t *)               \
  X(MPI_Datatype, struct ompi_datatype_t *)               \
  X(MPI_Errhandler, struct ompi_errhandler_t *)           \
  X(MPI_Request, struct ompi_request_t *)                 \
  X(MPI_Status, struct { int fields[4]; size_t count; })

#define TN_MPI_CONSTANTS(X) X(MPI_SUCCESS, 0) X(MPI_THREAD_MULTIPLE, 3) X(MPI_MAX_ERROR_STRING, 256)

/* A predefined handle is the address of a symbol: its type, its name, and that symbol. */
#define TN_MPI_HANDLES(X)                                     \
  X(MPI_Comm, MPI_COMM_WORLD, ompi_mpi_comm_world)            \
  X(MPI_Datatype, MPI_BYTE, ompi_mpi_byte)                    \
  X(MPI_Errhandler, MPI_ERRORS_RETURN, ompi_mpi_errors_return)

#define TN_MPI_FUNCTIONS(X)                                                                \
  X(int, MPI_Initialized, "", (int *))                                                     \
  X(int, MPI_Init_thread, "", (int *, char ***, int, int *))                               \
  X(int, MPI_Query_thread, "", (int *))                                                    \
  X(int, MPI_Finalize, "", (void))                                                         \
  X(int, MPI_Comm_dup, "", (MPI_Comm, MPI_Comm *))                                         \
  X(int, MPI_Comm_set_errhandler, "", (MPI_Comm, MPI_Errhandler))                          \
  X(int, MPI_Error_string, "", (int, char *, int *))                                       \
  X(int, MPI_Isend, "", (const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *)) \
  X(int, MPI_Irecv, "", (void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *))    \
  X(int, MPI_Test, "", (MPI_Request *, int *, MPI_Status *))

/* The configuration is that of 2.14, which later releases take by its size and version. */
typedef struct { size_t size; unsigned magic, version; int blocking; } tn_nccl_config;
#define TN_NCCL_MAGIC 0xcafebeef
enum { TN_NCCL_VERSION = 21400 };

#define TN_NCCL_TYPES(X)                              \
  X(ncclResult_t, unsigned)                           \
  X(ncclDataType_t, unsigned)                         \
  X(ncclComm_t, struct ncclComm *)                    \
  X(ncclUniqueId, struct { char internal[128]; })

#define TN_NCCL_CONSTANTS(X) X(ncclSuccess, 0) X(ncclInvalidUsage, 5) X(ncclInProgress, 7) X(ncclInt8, 0)

#define TN_NCCL_FUNCTIONS(X)                                                                                   \
  X(ncclResult_t, ncclGetUniqueId, "", (ncclUniqueId *))                                                       \
  X(ncclResult_t, ncclCommInitRankConfig, "", (ncclComm_t *, int, ncclUniqueId, int, tn_nccl_config *))        \
  X(ncclResult_t, ncclCommGetAsyncError, "", (ncclComm_t, ncclResult_t *))                                     \
  X(ncclResult_t, ncclCommCount, "", (ncclComm_t, int *))                                                      \
  X(ncclResult_t, ncclCommAbort, "", (ncclComm_t))                                                             \
  X(ncclResult_t, ncclGroupStart, "", (void))                                                                  \
  X(ncclResult_t, ncclGroupEnd, "", (void))                                                                    \
  X(ncclResult_t, ncclSend, "", (const void *, size_t, ncclDataType_t, int, ncclComm_t, tn_native_stream))     \
  X(ncclResult_t, ncclRecv, "", (void *, size_t, ncclDataType_t, int, ncclComm_t, tn_native_stream))           \
  X(const char *, ncclGetErrorString, "", (ncclResult_t))                                                      \
  X(const char *, ncclGetLastError, "", (ncclComm_t))
/* clang-format on */

#endif

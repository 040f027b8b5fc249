/*
 * NCCL 2.32's host functions that nccl.h 2.18 lacks. They are declared even where the header has
 * them, so that the compiler reports a difference.
 */
#ifndef WEFT_COMPAT_ABI_H
#define WEFT_COMPAT_ABI_H

#include "abi_types.h"

/* NOLINTBEGIN(readability-redundant-declaration,readability-inconsistent-declaration-*) */

ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *simInfo);
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config);

/* Newer headers define a macro of this name that does nothing, and older ones deprecate it. */
#undef ncclResetDebugInit
#undef pncclResetDebugInit
void ncclResetDebugInit(void);
void ncclResetDebugInitInternal(void);

/* A communicator's life. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config);
ncclResult_t ncclCommShrink(ncclComm_t comm, int *excludeRanksList, int excludeRanksCount,
                            ncclComm_t *newcomm, ncclConfig_t *config, int shrinkFlags);
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *uniqueId);
ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId *uniqueId, int rank,
                          ncclComm_t *newcomm, ncclConfig_t *config);
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value);

/* From NVIDIA's nccl_device.h, where the structs are ncclCommProperties_t and ncclTeam_t. */
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, struct weft_nccl_properties *props);
struct weft_nccl_team ncclTeamWorld(ncclComm_t comm);
struct weft_nccl_team ncclTeamLsa(ncclComm_t comm);
struct weft_nccl_team ncclTeamRail(ncclComm_t comm);
struct weft_nccl_team ncclTeamCft(ncclComm_t comm, unsigned mode);
struct weft_nccl_team ncclTeamCftMultimem(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, struct weft_nccl_team team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, struct weft_nccl_team team, int rank);
int ncclLLA2ACalcSlots(int maxElts, int maxEltSize);

/* Memory, windows and one-sided calls. */
ncclResult_t ncclMemAlloc(void **ptr, size_t size);
ncclResult_t ncclMemFree(void *ptr);
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win,
                                    int winFlags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void **outUserPtr);
ncclResult_t ncclPutSignal(const void *localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned flags, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned flags, ncclComm_t comm,
                        cudaStream_t stream);
ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t *signalDescs, ncclComm_t comm,
                            cudaStream_t stream);

/* Collectives. */
ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclGather(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclScatter(const void *sendbuff, void *recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllReduceConfig(const void *sendbuff, void *recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclReduceScatterConfig(const void *sendbuff, void *recvbuff, size_t recvcount,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclAllGatherConfig(const void *sendbuff, void *recvbuff, size_t sendcount,
                                 ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config);
ncclResult_t ncclReduceConfig(const void *sendbuff, void *recvbuff, size_t count,
                              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                              cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclBroadcastConfig(const void *sendbuff, void *recvbuff, size_t count,
                                 ncclDataType_t datatype, int root, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclAlltoAllConfig(const void *sendbuff, void *recvbuff, size_t count,
                                ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                const ncclCollConfig_t *config);
ncclResult_t ncclGatherConfig(const void *sendbuff, void *recvbuff, size_t count,
                              ncclDataType_t datatype, int root, ncclComm_t comm,
                              cudaStream_t stream, const ncclCollConfig_t *config);
ncclResult_t ncclScatterConfig(const void *sendbuff, void *recvbuff, size_t count,
                               ncclDataType_t datatype, int root, ncclComm_t comm,
                               cudaStream_t stream, const ncclCollConfig_t *config);

/* Settings. */
ncclResult_t ncclParamBind(struct ncclParamHandle **out, const char *key);
ncclResult_t ncclParamGetI8(struct ncclParamHandle *h, int8_t *out);
ncclResult_t ncclParamGetI16(struct ncclParamHandle *h, int16_t *out);
ncclResult_t ncclParamGetI32(struct ncclParamHandle *h, int32_t *out);
ncclResult_t ncclParamGetI64(struct ncclParamHandle *h, int64_t *out);
ncclResult_t ncclParamGetU8(struct ncclParamHandle *h, uint8_t *out);
ncclResult_t ncclParamGetU16(struct ncclParamHandle *h, uint16_t *out);
ncclResult_t ncclParamGetU32(struct ncclParamHandle *h, uint32_t *out);
ncclResult_t ncclParamGetU64(struct ncclParamHandle *h, uint64_t *out);
ncclResult_t ncclParamGetStr(struct ncclParamHandle *h, const char **out);
ncclResult_t ncclParamGet(struct ncclParamHandle *h, void *out, int maxLen, int *len);
ncclResult_t ncclParamGetParameter(const char *key, const char **value, int *valueLen);
ncclResult_t ncclParamGetAllParameterKeys(const char ***table, int *tableLen);
void ncclParamDumpAll(void);

/* NOLINTEND(readability-redundant-declaration,readability-inconsistent-declaration-*) */

#endif

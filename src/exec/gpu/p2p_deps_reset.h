/*
 * When a group sends a buffer and receives into it, the send publishes its progress in words of GPU
 * memory, and the receive waits for those. This file clears the words before the group runs.
 */
#ifndef WEFT_EXEC_GPU_P2P_DEPS_RESET_H
#define WEFT_EXEC_GPU_P2P_DEPS_RESET_H

#include "exec/gpu/work_list.h"

/* Call before the first launch of these batches. It launches nothing if no P2P op is waited for. */
weft_status weft_p2p_deps_reset(const struct weft_launch *launch);

#endif

#include "exec/gpu/p2p_deps_reset.h"

#include "format/p2p_deps.h"

static weft_status flush(const struct weft_gpu *gpu, CUstream stream, struct weft_upload_args *args)
{
    struct weft_grid grid = {.blocks = 1, .threads = args->count};
    weft_status status =
        weft_device_launch(gpu->dev_comm.rank, gpu->device->upload, grid, stream, args);

    args->count = 0;
    return status;
}

/*
 * Clears the progress words of the queues whose ops are waited for, in every lane. Zeroing a word's
 * upper half is enough, since that is never 0 once published. Other queues may be running on the
 * rank's internal stream, so their words are left alone.
 */
static weft_status clear_batch(const struct weft_gpu_batch *batch, CUstream stream)
{
    const struct weft_links *links = &batch->gpu->dev_comm.protocols[WEFT_PROTOCOL_P2P];
    const struct weft_p2p_op *p2p_ops = batch->work.p2p_ops;
    uint32_t lanes = batch->gpu->connections->layout.protocols[WEFT_PROTOCOL_P2P].lanes;
    uint64_t *lowest = weft_p2p_progress_at(links, lanes - 1, (int)links->count - 1, true),
             *last = NULL;
    struct weft_upload_args args;

    args.table = (uint32_t *)lowest;
    args.stride = 2 * weft_p2p_progress_index(links->count, 1, 0, false);
    args.count = 0;
    for (const struct weft_p2p_op *at = p2p_ops; at < p2p_ops + batch->work.p2p_op_count; at++) {
        uint64_t *word = weft_p2p_progress_at(links, lanes - 1, at->peer, at->receiving);

        if (!at->awaited || word == last)
            continue;
        last = word;
        args.word_runs[args.count++] =
            (struct weft_word_run){.at = 2 * (uint32_t)(word - lowest) + 1, .words = lanes};
        if (args.count == WEFT_UPLOAD_WORD_RUNS)
            WEFT_TRY(flush(batch->gpu, stream, &args));
    }
    return args.count ? flush(batch->gpu, stream, &args) : WEFT_OK;
}

weft_status weft_p2p_deps_reset(const struct weft_launch *launch)
{
    for (size_t i = 0; i < launch->batch_count; i++)
        if (launch->batches[i].work.p2p_op_count > 1)
            WEFT_TRY(clear_batch(&launch->batches[i], launch->stream));
    return WEFT_OK;
}

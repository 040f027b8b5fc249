/*
 * The program's side of a simulation: its buffers, and what NCCL's definitions say must end up in
 * them. It knows nothing of plans. Buffers are addresses with no memory behind them, and data is a
 * note of where it came from, so a slice costs the same whatever its size.
 */
#ifndef SIM_ORACLE_H
#define SIM_ORACLE_H

#include "scenario.h"
#include "verdict.h"

/* `bytes` from offset `at` of an operation's inputs, reduced over the ranks beneath `source`. */
struct sim_data {
    uint64_t at;
    uint32_t bytes, operation;
    int source;    /* a node of tree.h, such as a rank */
    uint16_t hops; /* between hosts, so far */
    uint8_t terms; /* if not 0, it is the partial result of that many ranks, from rank 0 on */
    bool padded; /* `at` is in the output, and the blocks of ranks not beneath `source` are zeros */
};

/* A float average weights each term by its `beneath` over `ranks`. An integer one divides. */
struct sim_reduce {
    weft_op op;
    weft_datatype datatype;
    uint32_t ranks;
    int count;
    const struct sim_data *terms;
    const uint32_t *beneath;
};

/* A slice of an AllGather's output, filled with zeros but for a part of the rank's own block. */
struct sim_padding {
    uint64_t address, own_from; /* the slice's, and that of the part in the input */
    uint32_t bytes;
    uint32_t own_at, own_bytes; /* within the slice */
};

/* One rank's share in one operation. */
struct sim_party {
    uint32_t operation;
    int rank;
};

/* A size is 0 where the rank has no use for the buffer. */
struct sim_buffers {
    uint64_t input, input_bytes;
    uint64_t output, output_bytes;
};

struct sim_buffers sim_oracle_buffers(const struct sim_scenario *scenario, struct sim_party party);

struct sim_oracle *sim_oracle_create(const struct sim_scenario *scenario,
                                     struct sim_verdict *verdict);
void sim_oracle_destroy(struct sim_oracle *oracle);

struct sim_data sim_oracle_read(struct sim_oracle *oracle, struct sim_party party, uint64_t address,
                                uint32_t bytes);
/* Reads a result back from the output, where it must be already. */
struct sim_data sim_oracle_reread(struct sim_oracle *oracle, struct sim_party party,
                                  uint64_t address, uint32_t bytes);
void sim_oracle_write(struct sim_oracle *oracle, struct sim_party party, uint64_t address,
                      struct sim_data data);

/* Writes such a slice, and reads it back. */
struct sim_data sim_oracle_pad(struct sim_oracle *oracle, struct sim_party party,
                               const struct sim_padding *padding);

/* Reduces the terms in the order given. */
struct sim_data sim_oracle_reduce(struct sim_oracle *oracle, struct sim_party party,
                                  const struct sim_reduce *reduction);

/* Call once all ranks have finished. */
void sim_oracle_check_complete(struct sim_oracle *oracle);

#endif

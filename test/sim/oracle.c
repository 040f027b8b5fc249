#include "oracle.h"

#include "ranges.h"
#include "support.h"

#include <inttypes.h>
#include <stdlib.h>

/* Further apart than the largest buffer. */
#define INPUT_BASE ((uint64_t)1 << 45)
#define OUTPUT_BASE ((uint64_t)1 << 46)

#define PARTY "rank %d, operation %u: "

/* A block is `count` elements. A wide buffer has one for each rank. */
static const struct definition {
    bool reduces;
    bool wide_input;  /* rank r gets block r of it */
    bool wide_output; /* block r of it comes from rank r */
    bool from_root, to_root;
} definitions[WEFT_COLLECTIVE_COUNT] = {
    [WEFT_ALL_REDUCE] = {.reduces = true},
    [WEFT_REDUCE_SCATTER] = {.reduces = true, .wide_input = true},
    [WEFT_ALL_GATHER] = {.wide_output = true},
    [WEFT_REDUCE] = {.reduces = true, .to_root = true},
    [WEFT_BROADCAST] = {.from_root = true},
    [WEFT_ALL_TO_ALL] = {.wide_input = true, .wide_output = true},
    [WEFT_GATHER] = {.wide_output = true, .to_root = true},
    [WEFT_SCATTER] = {.wide_input = true, .from_root = true},
    [WEFT_SEND] = {.from_root = true},
};

struct account {
    struct sim_party party;
    struct sim_buffers buffers;
    struct sim_ranges written;
};

struct sim_oracle {
    const struct sim_scenario *scenario;
    struct sim_verdict *verdict;
    struct account *accounts;
    size_t account_count;
    size_t *first_accounts; /* by operation */
};

struct sim_buffers sim_oracle_buffers(const struct sim_scenario *scenario, struct sim_party party)
{
    const struct sim_operation *operation = &scenario->operations[party.operation];
    const struct definition *is = &definitions[operation->collective];
    uint64_t block = sim_bytes_of(operation), wide = block * scenario->shape.nranks;
    bool is_root = party.rank == operation->root;
    bool reads = is_root || !is->from_root;
    bool writes =
        sim_is_message(operation) ? party.rank == operation->receiver : is_root || !is->to_root;
    struct sim_buffers buffers = {
        .input_bytes = reads * (is->wide_input ? wide : block),
        .output_bytes = writes * (is->wide_output ? wide : block),
    };

    if (operation->placement == SIM_IN_PLACE ||
        (operation->placement == SIM_ODD_RANKS_IN_PLACE && party.rank % 2)) {
        /* The narrow buffer is the rank's own block of the wide one. */
        buffers.input = INPUT_BASE + (is->wide_output > is->wide_input) * party.rank * block;
        buffers.output = INPUT_BASE + (is->wide_input > is->wide_output) * party.rank * block;
    } else {
        buffers.input = buffers.input_bytes ? INPUT_BASE : 0;
        buffers.output = buffers.output_bytes ? OUTPUT_BASE : 0;
    }
    return buffers;
}

/* What belongs at `offset` in the output. It runs on to the end of that block. */
static struct sim_data expected_at(const struct sim_scenario *scenario, struct sim_party party,
                                   uint64_t offset, uint64_t *run)
{
    const struct sim_operation *operation = &scenario->operations[party.operation];
    const struct definition *is = &definitions[operation->collective];
    uint64_t block = sim_bytes_of(operation), index = offset / block, within = offset % block;
    struct sim_data data = {.at = is->wide_input * party.rank * block + within,
                            .operation = party.operation};

    /* One rank's reduction is a copy, unless it multiplies. */
    if (is->reduces && (scenario->shape.nranks > 1 || operation->op == WEFT_PREMUL_SUM))
        data.source = SIM_REDUCED;
    else
        data.source = is->from_root ? operation->root : (int)index;
    *run = block - within;
    return data;
}

static void open_account(struct sim_oracle *oracle, uint32_t operation, int rank)
{
    struct account account = {.party = {operation, rank}};

    account.buffers = sim_oracle_buffers(oracle->scenario, account.party);
    SIM_APPEND(oracle->accounts, oracle->account_count, account);
}

/* A collective has an account for each rank. A message has its receiver's, then its sender's. */
static struct account *account_of(const struct sim_oracle *oracle, struct sim_party party)
{
    const struct sim_operation *operation = &oracle->scenario->operations[party.operation];
    int position = sim_is_message(operation) ? party.rank != operation->receiver : party.rank;

    return &oracle->accounts[oracle->first_accounts[party.operation] + position];
}

struct sim_oracle *sim_oracle_create(const struct sim_scenario *scenario,
                                     struct sim_verdict *verdict)
{
    struct sim_oracle *oracle = sim_allocate(1, sizeof *oracle);

    oracle->scenario = scenario;
    oracle->verdict = verdict;
    oracle->first_accounts = sim_allocate(scenario->operation_count, sizeof(size_t));
    for (uint32_t i = 0; i < scenario->operation_count; i++) {
        const struct sim_operation *operation = &scenario->operations[i];

        oracle->first_accounts[i] = oracle->account_count;
        if (sim_is_message(operation)) {
            open_account(oracle, i, operation->receiver);
            if (operation->root != operation->receiver)
                open_account(oracle, i, operation->root);
        } else {
            for (int rank = 0; rank < scenario->shape.nranks; rank++)
                open_account(oracle, i, rank);
        }
    }
    return oracle;
}

void sim_oracle_destroy(struct sim_oracle *oracle)
{
    for (size_t i = 0; i < oracle->account_count; i++)
        sim_ranges_free(&oracle->accounts[i].written);
    free(oracle->accounts);
    free(oracle->first_accounts);
    free(oracle);
}

static bool check_access(const struct sim_oracle *oracle, struct sim_party party, const char *name,
                         uint64_t offset, uint64_t bytes, uint64_t size)
{
    if (offset < size && bytes <= size - offset)
        return true;
    sim_fail(oracle->verdict, size ? SIM_FAULT_BOUNDS : SIM_FAULT_NULL_BUFFER,
             PARTY "%" PRIu64 " bytes at %" PRId64 " of an %s of %" PRIu64, party.rank,
             party.operation, bytes, (int64_t)offset, name, size);
    return false;
}

struct sim_data sim_oracle_read(struct sim_oracle *oracle, struct sim_party party, uint64_t address,
                                uint32_t bytes)
{
    const struct account *account = account_of(oracle, party);
    struct sim_data data = {address - account->buffers.input, bytes, party.operation, party.rank};

    if (bytes &&
        check_access(oracle, party, "input", data.at, bytes, account->buffers.input_bytes) &&
        sim_ranges_overlap(&account->written, address, bytes))
        sim_fail(oracle->verdict, SIM_FAULT_CLOBBERED, PARTY "%u bytes at %" PRIu64, party.rank,
                 party.operation, bytes, data.at);
    return data;
}

/* In place, a rank's own data may be where it belongs from the start. Writing it is optional. */
static bool is_there_already(const struct account *account, uint64_t offset, struct sim_data data)
{
    return data.source == account->party.rank &&
           account->buffers.input + data.at == account->buffers.output + offset;
}

void sim_oracle_write(struct sim_oracle *oracle, struct sim_party party, uint64_t address,
                      struct sim_data data)
{
    struct account *account = account_of(oracle, party);
    uint64_t offset = address - account->buffers.output, run = 0;

    if (!data.bytes ||
        !check_access(oracle, party, "output", offset, data.bytes, account->buffers.output_bytes))
        return;
    struct sim_data wanted = expected_at(oracle->scenario, party, offset, &run);

    if (data.operation != wanted.operation || data.source != wanted.source ||
        data.at != wanted.at || data.bytes > run)
        sim_fail(oracle->verdict, SIM_FAULT_WRONG,
                 PARTY "offset %" PRIu64 " needs source %d at %" PRIu64
                       ", but gets %u bytes of operation %u, source %d at %" PRIu64,
                 party.rank, party.operation, offset, wanted.source, wanted.at, data.bytes,
                 data.operation, data.source, data.at);
    else if (!is_there_already(account, offset, data) &&
             !sim_ranges_add(&account->written, address, data.bytes))
        sim_fail(oracle->verdict, SIM_FAULT_TWICE, PARTY "%u bytes at %" PRIu64, party.rank,
                 party.operation, data.bytes, offset);
}

struct sim_data sim_oracle_fold(struct sim_oracle *oracle, struct sim_party party,
                                const struct sim_data *terms, int count)
{
    const struct sim_scenario *scenario = oracle->scenario;
    size_t element = weft_datatypes[scenario->operations[party.operation].datatype].bytes;
    struct sim_data result = {terms[0].at, terms[0].bytes, party.operation, SIM_REDUCED};

    if (!result.bytes)
        return result;
    if (count != scenario->shape.nranks || result.at % element || result.bytes % element)
        sim_fail(oracle->verdict, SIM_FAULT_FOLD, PARTY "%d terms of %u bytes at %" PRIu64,
                 party.rank, party.operation, count, result.bytes, result.at);
    for (int i = 0; i < count; i++)
        if (terms[i].source != i || terms[i].at != result.at ||
            terms[i].operation != party.operation)
            sim_fail(oracle->verdict, SIM_FAULT_FOLD,
                     PARTY "term %d at %" PRIu64 " is operation %u, source %d at %" PRIu64,
                     party.rank, party.operation, i, result.at, terms[i].operation, terms[i].source,
                     terms[i].at);
    return result;
}

static uint64_t bytes_to_write(const struct sim_scenario *scenario, const struct account *account)
{
    const struct sim_operation *operation = &scenario->operations[account->party.operation];
    bool wide = definitions[operation->collective].wide_output;
    uint64_t own = wide * account->party.rank * sim_bytes_of(operation), run = 0;
    uint64_t bytes = account->buffers.output_bytes;

    if (bytes && is_there_already(account, own, expected_at(scenario, account->party, own, &run)))
        return bytes - run;
    return bytes;
}

void sim_oracle_check_complete(struct sim_oracle *oracle)
{
    for (size_t i = 0; i < oracle->account_count; i++) {
        const struct account *account = &oracle->accounts[i];
        uint64_t due = bytes_to_write(oracle->scenario, account);

        if (account->written.bytes != due)
            sim_fail(oracle->verdict, SIM_FAULT_MISSING,
                     PARTY "wrote %" PRIu64 " bytes of %" PRIu64, account->party.rank,
                     account->party.operation, account->written.bytes, due);
    }
}

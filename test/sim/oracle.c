#include "oracle.h"

#include "base/sizes.h"
#include "ranges.h"
#include "support.h"
#include "tree.h"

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
    struct sim_tree tree;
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
static struct sim_data expected_at(const struct sim_oracle *oracle, struct sim_party party,
                                   uint64_t offset, uint64_t *run)
{
    const struct sim_scenario *scenario = oracle->scenario;
    const struct sim_operation *operation = &scenario->operations[party.operation];
    const struct definition *is = &definitions[operation->collective];
    uint64_t block = sim_bytes_of(operation), index = offset / block, within = offset % block;
    struct sim_data data = {.at = is->wide_input * party.rank * block + within,
                            .operation = party.operation};

    /* One rank's reduction is a copy, unless it multiplies. */
    if (is->reduces && (scenario->shape.nranks > 1 || operation->op == WEFT_PREMUL_SUM))
        data.source = oracle->tree.top;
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
    oracle->tree = sim_tree_make(scenario->hosts, scenario->shape.nranks);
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
    free(oracle->tree.nodes);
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
    struct sim_data data = {.at = address - account->buffers.input,
                            .bytes = bytes,
                            .operation = party.operation,
                            .source = party.rank};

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

struct sim_data sim_oracle_reread(struct sim_oracle *oracle, struct sim_party party,
                                  uint64_t address, uint32_t bytes)
{
    const struct account *account = account_of(oracle, party);
    uint64_t offset = address - account->buffers.output, run = 0;
    struct sim_data data = expected_at(oracle, party, offset, &run);

    data.bytes = bytes;
    if (bytes &&
        check_access(oracle, party, "output", offset, bytes, account->buffers.output_bytes) &&
        !is_there_already(account, offset, data) &&
        !sim_ranges_cover(&account->written, address, bytes))
        sim_fail(oracle->verdict, SIM_FAULT_MISSING,
                 PARTY "passes on %u bytes at %" PRIu64 " that it does not have", party.rank,
                 party.operation, bytes, offset);
    return data;
}

/* The offsets of the output, from `begin` up to `end`, that lie in the rank's own block. */
static struct sim_range own_part(const struct sim_oracle *oracle, struct sim_party party,
                                 uint64_t begin, uint64_t end)
{
    uint64_t block = sim_bytes_of(&oracle->scenario->operations[party.operation]);

    return (struct sim_range){.begin = weft_clamp(party.rank * block, begin, end),
                              .end = weft_clamp((party.rank + 1) * block, begin, end)};
}

struct sim_data sim_oracle_pad(struct sim_oracle *oracle, struct sim_party party,
                               const struct sim_padding *padding)
{
    const struct sim_operation *operation = &oracle->scenario->operations[party.operation];
    const struct account *account = account_of(oracle, party);
    uint64_t offset = padding->address - account->buffers.output;
    struct sim_range due = own_part(oracle, party, offset, offset + padding->bytes);
    struct sim_data own = sim_oracle_read(oracle, party, padding->own_from, padding->own_bytes);

    check_access(oracle, party, "output", offset, padding->bytes, account->buffers.output_bytes);
    if (operation->collective != WEFT_ALL_GATHER || own.bytes != due.end - due.begin ||
        (own.bytes && (offset + padding->own_at != due.begin ||
                       own.at + party.rank * sim_bytes_of(operation) != due.begin)))
        sim_fail(oracle->verdict, SIM_FAULT_WRONG,
                 PARTY "pads %u bytes from %" PRIu64 " to offset %" PRIu64, party.rank,
                 party.operation, own.bytes, own.at, offset + padding->own_at);
    if (sim_ranges_overlap(&account->written, padding->address, padding->bytes))
        sim_fail(oracle->verdict, SIM_FAULT_TWICE, PARTY "pads over its result at %" PRIu64,
                 party.rank, party.operation, offset);
    return (struct sim_data){.at = offset,
                             .bytes = padding->bytes,
                             .operation = party.operation,
                             .source = party.rank,
                             .padded = true};
}

static void mark_written(const struct sim_oracle *oracle, struct account *account, uint64_t begin,
                         uint64_t end)
{
    if (begin < end &&
        !sim_ranges_add(&account->written, account->buffers.output + begin, end - begin))
        sim_fail(oracle->verdict, SIM_FAULT_TWICE, PARTY "%" PRIu64 " bytes at %" PRIu64,
                 account->party.rank, account->party.operation, end - begin, begin);
}

/* The sum of all ranks' padded slices has every block in its place. */
static void write_padded(const struct sim_oracle *oracle, struct account *account, uint64_t offset,
                         struct sim_data data)
{
    struct sim_party party = account->party;
    struct sim_range own = own_part(oracle, party, offset, offset + data.bytes);
    uint64_t own_block = party.rank * sim_bytes_of(&oracle->scenario->operations[party.operation]);

    if (data.operation != party.operation || data.source != oracle->tree.top || data.at != offset)
        sim_fail(oracle->verdict, SIM_FAULT_WRONG,
                 PARTY "offset %" PRIu64
                       " gets a padded slice of operation %u, source %d at %" PRIu64,
                 party.rank, party.operation, offset, data.operation, data.source, data.at);
    if (!is_there_already(account, own_block, (struct sim_data){.source = party.rank}))
        own.end = own.begin;
    mark_written(oracle, account, offset, own.begin);
    mark_written(oracle, account, own.end, offset + data.bytes);
}

void sim_oracle_write(struct sim_oracle *oracle, struct sim_party party, uint64_t address,
                      struct sim_data data)
{
    struct account *account = account_of(oracle, party);
    uint64_t offset = address - account->buffers.output, run = 0;

    if (!data.bytes ||
        !check_access(oracle, party, "output", offset, data.bytes, account->buffers.output_bytes))
        return;
    if (data.terms)
        sim_fail(oracle->verdict, SIM_FAULT_REDUCE,
                 PARTY "offset %" PRIu64 " gets the result of only %u ranks", party.rank,
                 party.operation, offset, data.terms);
    if (data.padded) {
        write_padded(oracle, account, offset, data);
        return;
    }
    struct sim_data wanted = expected_at(oracle, party, offset, &run);

    if (data.operation != wanted.operation || data.source != wanted.source ||
        data.at != wanted.at || data.bytes > run)
        sim_fail(oracle->verdict, SIM_FAULT_WRONG,
                 PARTY "offset %" PRIu64 " needs source %d at %" PRIu64
                       ", but gets %u bytes of operation %u, source %d at %" PRIu64,
                 party.rank, party.operation, offset, wanted.source, wanted.at, data.bytes,
                 data.operation, data.source, data.at);
    else if (!is_there_already(account, offset, data))
        mark_written(oracle, account, offset, offset + data.bytes);
}

/* A host's only rank stands for the host, unless it has yet to be multiplied. */
static const struct sim_node *node_of(const struct sim_oracle *oracle, weft_op op, int source)
{
    const struct sim_node *nodes = oracle->tree.nodes, *node = &nodes[source];
    bool alone = node->parent >= 0 && nodes[node->parent].children == 1;

    return alone && op != WEFT_PREMUL_SUM ? &nodes[node->parent] : node;
}

/* Scalars apply on the hosts, and an integer average divides at the top. */
static weft_op op_due(const struct sim_operation *operation, bool on_host, bool on_top)
{
    if (operation->op == WEFT_PREMUL_SUM && !on_host)
        return WEFT_SUM;
    if (operation->op == WEFT_AVG && weft_is_integer(operation->datatype) && !on_top)
        return WEFT_SUM;
    return operation->op;
}

/* Whether the reduction has the type, op, divisor and number of terms that the node needs. */
static bool makes_node(const struct sim_oracle *oracle, const struct sim_operation *operation,
                       const struct sim_reduce *reduction, int number)
{
    const struct sim_node *nodes = oracle->tree.nodes, *node = &nodes[number];
    int first = reduction->terms[0].source;
    bool on_host = first < oracle->scenario->shape.nranks && nodes[first].parent == number;
    bool integers = weft_is_integer(reduction->datatype);

    if (reduction->count != node->children)
        return false;
    /* Adding zeros keeps every bit pattern only in an integer. */
    if (reduction->terms[0].padded)
        return reduction->op == WEFT_SUM && integers;
    return reduction->datatype == operation->datatype &&
           reduction->op == op_due(operation, on_host, number == oracle->tree.top) &&
           (reduction->op != WEFT_AVG || !integers || reduction->ranks == (uint32_t)node->ranks);
}

/*
 * On one host, a reduction may stop after the first ranks, or go on from there. That is exact only
 * if the datatype is its own accumulator, and if the op does not scale what it takes in.
 */
static struct sim_data reduce_in_part(const struct sim_oracle *oracle, struct sim_party party,
                                      const struct sim_reduce *reduction)
{
    const struct sim_operation *operation = &oracle->scenario->operations[party.operation];
    const struct weft_datatype_info *type = &weft_datatypes[operation->datatype];
    struct sim_data result = reduction->terms[0];
    int next = (int)weft_max(result.terms, 1);
    bool sound = result.source == 0 && result.operation == party.operation &&
                 type->accumulator == operation->datatype &&
                 reduction->datatype == operation->datatype && reduction->op == operation->op &&
                 operation->op != WEFT_AVG && operation->op != WEFT_PREMUL_SUM &&
                 result.at % type->bytes == 0 && result.bytes % type->bytes == 0;

    for (const struct sim_data *term = reduction->terms + 1;
         term < reduction->terms + reduction->count; term++)
        sound &=
            term->source == next++ && term->at == result.at && term->operation == party.operation;
    if (!sound)
        sim_fail(oracle->verdict, SIM_FAULT_REDUCE,
                 PARTY "a partial result of op %d, on %d terms at %" PRIu64, party.rank,
                 party.operation, reduction->op, reduction->count, result.at);
    result.terms = next < oracle->scenario->shape.nranks ? (uint8_t)next : 0;
    result.source = result.terms ? 0 : oracle->tree.top;
    return result;
}

struct sim_data sim_oracle_reduce(struct sim_oracle *oracle, struct sim_party party,
                                  const struct sim_reduce *reduction)
{
    const struct sim_operation *operation = &oracle->scenario->operations[party.operation];
    size_t element = weft_datatypes[reduction->datatype].bytes;
    bool weighs = operation->op == WEFT_AVG && !weft_is_integer(operation->datatype);
    struct sim_data result = reduction->terms[0];

    if (!result.bytes)
        return result;
    if (oracle->scenario->topology.hosts == 1 &&
        (result.terms || reduction->count < oracle->scenario->shape.nranks))
        return reduce_in_part(oracle, party, reduction);
    result.source = node_of(oracle, operation->op, result.source)->parent;
    if (result.source < 0 || !makes_node(oracle, operation, reduction, result.source) ||
        result.at % element || result.bytes % element) {
        sim_fail(oracle->verdict, SIM_FAULT_REDUCE,
                 PARTY "op %d for %u ranks, on %d terms of %u bytes at %" PRIu64, party.rank,
                 party.operation, reduction->op, reduction->ranks, reduction->count, result.bytes,
                 result.at);
        return reduction->terms[0];
    }
    for (int i = 0; i < reduction->count; i++) {
        const struct sim_data *term = &reduction->terms[i];
        const struct sim_node *node = node_of(oracle, operation->op, term->source);

        if (node->parent != result.source || node->position != i || term->at != result.at ||
            term->operation != party.operation || term->padded != result.padded ||
            (weighs && reduction->beneath[i] * (uint64_t)oracle->tree.nodes[result.source].ranks !=
                           node->ranks * (uint64_t)reduction->ranks))
            sim_fail(oracle->verdict, SIM_FAULT_REDUCE,
                     PARTY "term %d at %" PRIu64 " is operation %u, source %d at %" PRIu64
                           ", of weight %u",
                     party.rank, party.operation, i, result.at, term->operation, term->source,
                     term->at, reduction->beneath[i]);
        result.hops = (uint16_t)weft_max(result.hops, term->hops);
    }
    return result;
}

static uint64_t bytes_to_write(const struct sim_oracle *oracle, const struct account *account)
{
    const struct sim_operation *operation = &oracle->scenario->operations[account->party.operation];
    bool wide = definitions[operation->collective].wide_output;
    uint64_t own = wide * account->party.rank * sim_bytes_of(operation), run = 0;
    uint64_t bytes = account->buffers.output_bytes;

    if (bytes && is_there_already(account, own, expected_at(oracle, account->party, own, &run)))
        return bytes - run;
    return bytes;
}

void sim_oracle_check_complete(struct sim_oracle *oracle)
{
    for (size_t i = 0; i < oracle->account_count; i++) {
        const struct account *account = &oracle->accounts[i];
        uint64_t due = bytes_to_write(oracle, account);

        if (account->written.bytes != due)
            sim_fail(oracle->verdict, SIM_FAULT_MISSING,
                     PARTY "wrote %" PRIu64 " bytes of %" PRIu64, account->party.rank,
                     account->party.operation, account->written.bytes, due);
    }
}

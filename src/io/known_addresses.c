#include "io/known_addresses.h"

#include <stdatomic.h>

#define BUCKETS 1021

static _Atomic uint64_t hashes[BUCKETS];

static uint64_t hash_of(const struct weft_address *address)
{
    uint64_t hash = address->length;

    for (size_t i = 0; i < address->length; i++)
        hash = hash * 257 + address->bytes[i];
    return hash;
}

void weft_known_address_add(const struct weft_address *address)
{
    uint64_t hash = hash_of(address);

    atomic_store(&hashes[hash % BUCKETS], hash);
}

bool weft_known_address_has(const struct weft_address *address)
{
    uint64_t hash = hash_of(address);

    return atomic_load(&hashes[hash % BUCKETS]) == hash;
}

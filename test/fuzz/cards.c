/* Messages of a fixed size: the network's card, the verbs hello and the handshake. */
#include "fuzz.h"

#include "io/handshake.h"
#include "transport/net/handle.h"
#include "transport/verbs/paths.h"

#define RANKS 4

static void read_handle(struct input input)
{
    struct weft_net_handle handle;
    struct weft_net_info info, again;

    take_bytes(&input, &handle, sizeof handle);
    if (!weft_net_handle_read(&handle, &info))
        return;
    REQUIRE(info.endpoint.count >= 1 && info.endpoint.count <= WEFT_ADDRESSES_MAX);
    for (unsigned i = 0; i < info.endpoint.count; i++)
        REQUIRE(info.interfaces[i].number <= WEFT_ADDRESSES_MAX);
    weft_net_handle_write(&info, &handle);
    REQUIRE(weft_net_handle_read(&handle, &again));
    REQUIRE(again.timeout_s == info.timeout_s && again.endpoint.count == info.endpoint.count);
}

static void read_conn_info(struct input input)
{
    unsigned char bytes[WEFT_VERBS_HELLO_BYTES];
    struct weft_verbs_hello hello;
    struct weft_verbs_qp_info info;
    struct weft_verbs_path paths[WEFT_VERBS_PATHS_MAX];
    bool carries_to[2] = {false, false};

    take_bytes(&input, bytes, sizeof bytes);
    REQUIRE(!weft_verbs_qp_info_read(bytes, &info) || info.address.max_message > 0);
    if (!weft_verbs_hello_read(bytes, &hello))
        return;
    weft_verbs_hello_write(&hello, bytes);
    REQUIRE(weft_verbs_hello_read(bytes, &hello) && !weft_verbs_hello_mismatch(&hello, &hello));
    int count = weft_verbs_choose_paths(&hello, &hello, paths);
    for (const struct weft_verbs_path *path = paths; path < paths + count; path++)
        for (int end = 0; end < 2; end++) {
            REQUIRE(path->ports[end] < hello.count && path->rate > 0);
            carries_to[end] |= path->carries_to[end];
        }
    REQUIRE(count == 0 || (carries_to[0] && carries_to[1]));
}

static void read_handshake(struct input input)
{
    unsigned char handshake[WEFT_HANDSHAKE_BYTES] = {0};

    take_bytes(&input, handshake + WEFT_HANDSHAKE_FROM - 1,
               1 + WEFT_HANDSHAKE_BYTES - WEFT_HANDSHAKE_FROM);
    int from = weft_handshake_read((unsigned char[WEFT_KEY_BYTES]){0}, 0, RANKS, handshake);

    REQUIRE(from == -1 || (from > 0 && from < RANKS && handshake[WEFT_HANDSHAKE_FROM - 1] == 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};

    read_handle(input);
    read_conn_info(input);
    read_handshake(input);
    return 0;
}

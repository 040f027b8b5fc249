/* What the bootstrap's root and inner nodes receive, from several ranks in turn. */
#include "fuzz.h"

#include "bootstrap/node.h"

#include <unistd.h>

#define RANKS 3
#define PARENT RANKS

/* One turn of the event loop. */
static void serve(struct weft_node *node)
{
    for (struct weft_node_conn *child = LIST_FIRST(&node->children), *next; child; child = next) {
        next = LIST_NEXT(child, link);
        child->conn.handler.serve(&child->conn.handler);
    }
    if (node->parent.conn.fd >= 0)
        node->parent.conn.handler.serve(&node->parent.conn.handler);
    weft_node_flush(node);
}

/* Its lock is never released, so its thread serves nothing. */
static struct weft_loop *idle_loop(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static const struct weft_loop_owner owner = {.thread_name = "idle", .lock = &lock};
    static struct weft_loop *loop;

    if (!loop) {
        pthread_mutex_lock(&lock);
        REQUIRE(weft_loop_start(&owner, 0, &loop) == WEFT_OK);
    }
    return loop;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    bool is_inner = take_byte(&input) % 2;
    struct weft_node *node = weft_node_make(is_inner ? 0 : WEFT_NO_RANK, RANKS);
    int peers[RANKS + 1];
    int count = RANKS + is_inner;

    for (int i = 0; i < RANKS; i++)
        REQUIRE(weft_node_add_child(node, idle_loop(), connect_peer(&peers[i])));
    if (is_inner)
        weft_node_attach(
            node, idle_loop(),
            &(struct weft_uplink){.conn.fd = connect_peer(&peers[PARENT]), .rank = WEFT_NO_RANK});
    while (input.size > 0) {
        int peer = peers[take_byte(&input) % count];

        say_to_bootstrap(peer, &input);
        serve(node);
    }
    for (int i = 0; i < count; i++)
        close(peers[i]);
    serve(node);
    weft_node_free(node);
    return 0;
}

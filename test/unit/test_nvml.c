/* What is made of NVML's answers, in the forms that virtual machines and containers give too. */
#include "support.h"

#include "topology/nvml.c" /* NOLINT(bugprone-suspicious-include) */

#include <stdio.h>

/* An answer below 0 stands for that error of NVML's. */
#define FAILS (-3)    /* NVML_ERROR_NOT_SUPPORTED */
#define BREAKS (-999) /* NVML_ERROR_UNKNOWN */
#define OWN_BUS 0x10
#define LINKS 4

/* The answers for each of the GPU's links. */
static struct link {
    int is_active, type, bus, device;
} answered;

static int questions;

static int find_gpu(const char *bus, void **gpu)
{
    (void)bus;
    *gpu = &answered;
    return 0;
}

static int give(unsigned link, int value, int *to)
{
    questions++;
    *to = value;
    if (link >= LINKS)
        return 2; /* NVML_ERROR_INVALID_ARGUMENT */
    return value < 0 ? -value : 0;
}

static int link_state(void *gpu, unsigned link, int *is_active)
{
    return give(link, ((struct link *)gpu)->is_active, is_active);
}

static int remote_type(void *gpu, unsigned link, int *type)
{
    return give(link, ((struct link *)gpu)->type, type);
}

static int remote_pci(void *gpu, unsigned link, struct pci_info *info)
{
    info->device = (unsigned)((struct link *)gpu)->device;
    return give(link, ((struct link *)gpu)->bus, (int *)&info->bus);
}

static const struct answer *ask_about(int bus)
{
    char text[16];

    snprintf(text, sizeof text, "0000:%02X:00.0", (unsigned char)bus);
    return answer_for(text);
}

static void a_link_is_listed_or_the_list_is_called_incomplete(void **state)
{
    const uint64_t peer = weft_pci_address(0, 0x80, 0, 0);
    const struct {
        struct link link;
        uint64_t end; /* 0 if it is not listed */
        bool is_complete;
    } cases[] = {
        {{1, REMOTE_GPU, OWN_BUS, 0}, 0, false},
        {{1, REMOTE_GPU, 0x80, 0}, peer, true},
        {{0, REMOTE_GPU, 0x80, 0}, 0, true},
        {{1, REMOTE_GPU, FAILS, 0}, 0, false},
        {{1, REMOTE_GPU, 0, 0}, 0, false},
        {{1, REMOTE_GPU, 0xff, 0xff}, 0, false},
        {{1, REMOTE_CPU, 0x80, 0}, 0, true},
        {{1, REMOTE_SWITCH, FAILS, 0}, WEFT_NVSWITCH, true},
        {{FAILS, REMOTE_SWITCH, FAILS, 0}, WEFT_NVSWITCH, true},
        {{1, REMOTE_UNKNOWN, 0xff, 0xff}, WEFT_NVSWITCH, true},
        {{1, FAILS, 0x80, 0}, 0, false},
        {{FAILS, FAILS, FAILS, 0}, 0, true},
        {{BREAKS, BREAKS, BREAKS, 0}, 0, false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        answered = cases[i].link;
        const struct answer *answer = ask_about(OWN_BUS + (int)i);

        assert_int_equal(answer->nvlinks.count, cases[i].end ? LINKS : 0);
        assert_int_equal(answer->nvlinks.ends[0], cases[i].end);
        assert_int_equal(!answer->problem, cases[i].is_complete);
    }
}

static void each_gpu_is_asked_about_once(void **state)
{
    (void)state;
    answered = (struct link){.is_active = 1, .type = REMOTE_SWITCH};
    ask_about(1);
    questions = 0;
    assert_int_equal(ask_about(1)->nvlinks.count, LINKS);
    assert_int_equal(questions, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_link_is_listed_or_the_list_is_called_incomplete),
        cmocka_unit_test(each_gpu_is_asked_about_once),
    };

    nvml.find_gpu = find_gpu;
    nvml.link_state = link_state;
    nvml.remote_type = remote_type;
    nvml.remote_pci = remote_pci;
    return cmocka_run_group_tests(tests, NULL, NULL);
}

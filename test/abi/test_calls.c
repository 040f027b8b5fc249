/* The calls that need at most one rank: settings, refusals, teams and a collective's config. */
#include "../../compat/coll_config.h"
#include "../../compat/refused.h"
#include "../unit/support.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define FAILS(wanted, call, words)                                                                 \
    (assert_int_equal(call, wanted), assert_contains(ncclGetLastError(NULL), words))
#define REFUSED(call, words) FAILS(ncclInvalidArgument, call, words)
#define WORKS(call) assert_int_equal(call, ncclSuccess)

static ncclComm_t comm;

static int open_comm(void **state)
{
    (void)state;
    return ncclCommInitAll(&comm, 1, NULL);
}

static int close_comm(void **state)
{
    (void)state;
    return ncclCommDestroy(comm);
}

static struct ncclParamHandle *bound(const char *key)
{
    struct ncclParamHandle *handle = NULL;

    WORKS(ncclParamBind(&handle, key));
    return handle;
}

static void a_number_reads_as_any_type_that_holds_it(void **state)
{
    struct ncclParamHandle *blocks = bound("NCCL_MAX_CTAS");
    struct {
        int64_t i64;
        uint64_t u64;
        int32_t i32;
        uint32_t u32;
        int16_t i16;
        uint16_t u16;
        int8_t i8;
        uint8_t u8;
    } got = {.i8 = 7};

    (void)state;
    setenv("NCCL_MAX_CTAS", "0xc8", 1);
    WORKS(ncclParamGetI64(blocks, &got.i64)), WORKS(ncclParamGetU64(blocks, &got.u64));
    WORKS(ncclParamGetI32(blocks, &got.i32)), WORKS(ncclParamGetU32(blocks, &got.u32));
    WORKS(ncclParamGetI16(blocks, &got.i16)), WORKS(ncclParamGetU16(blocks, &got.u16));
    WORKS(ncclParamGetU8(blocks, &got.u8));
    REFUSED(ncclParamGetI8(blocks, &got.i8), "NCCL_MAX_CTAS is 200, which does not fit");
    unsetenv("NCCL_MAX_CTAS");
    assert_true(got.i64 == 200 && got.u64 == 200 && got.i32 == 200 && got.u32 == 200);
    assert_true(got.i16 == 200 && got.u16 == 200 && got.u8 == 200 && got.i8 == 7);

    WORKS(ncclParamGetI8(bound("NCCL_IB_GID_INDEX"), &got.i8));
    assert_int_equal(got.i8, -1);
    REFUSED(ncclParamGetU64(bound("NCCL_IB_GID_INDEX"), &got.u64), "does not fit");
    REFUSED(ncclParamGetI32(bound("NCCL_HOSTID"), &got.i32), "is text");
}

static void text_is_the_value_in_force(void **state)
{
    const char *by_handle, *by_key;
    int length;

    (void)state;
    setenv("WEFT_EXECUTOR", " SPIN ", 1);
    setenv("NCCL_IB_TIMEOUT", "99", 1);
    WORKS(ncclParamGetStr(bound("WEFT_EXECUTOR"), &by_handle));
    WORKS(ncclParamGetParameter("NCCL_IB_TIMEOUT", &by_key, &length));
    assert_string_equal(by_handle, "spin");
    assert_string_equal(by_key, "31");
    assert_int_equal(length, 2);
    unsetenv("WEFT_EXECUTOR");
    unsetenv("NCCL_IB_TIMEOUT");
}

static void raw_bytes_need_room(void **state)
{
    char text[3];
    int64_t number;
    int choice, length;

    (void)state;
    WORKS(ncclParamGet(bound("NCCL_SOCKET_IFNAME"), text, sizeof text, &length));
    assert_string_equal(text, "lo");
    assert_int_equal(length, 3);
    REFUSED(ncclParamGet(bound("NCCL_SOCKET_IFNAME"), text, 2, &length), "takes 3 bytes");
    assert_int_equal(length, 0);
    WORKS(ncclParamGet(bound("WEFT_NET_TIMEOUT"), &number, sizeof number, &length));
    assert_true(number == 30 && length == sizeof number);
    WORKS(ncclParamGet(bound("WEFT_ZERO_COPY"), &choice, sizeof choice, &length));
    assert_true(choice == 1 && length == sizeof choice);
}

static void every_key_binds_and_nothing_else(void **state)
{
    struct ncclParamHandle *handle;
    const char **keys;
    const char *text = "";
    int count;

    (void)state;
    WORKS(ncclParamGetAllParameterKeys(&keys, &count));
    assert_true(count > 1);
    for (int i = 1; i < count; i++)
        assert_ptr_not_equal(bound(keys[i]), bound(keys[i - 1]));
    REFUSED(ncclParamBind(&handle, "NCCL_ALGO"), "no setting NCCL_ALGO");
    REFUSED(ncclParamGetParameter("", &text, &count), "no setting");
    assert_true(!text && count == 0);
    REFUSED(ncclParamBind(&handle, NULL), "key is NULL");
    REFUSED(ncclParamBind(NULL, "NCCL_DEBUG"), "out is NULL");
    REFUSED(ncclParamGetStr(NULL, &text), "not from ncclParamBind");
    REFUSED(ncclParamGetStr((void *)&count, &text), "not from ncclParamBind");
    REFUSED(ncclParamGetI32(bound("NCCL_DEBUG"), NULL), "is NULL");
    REFUSED(ncclParamGetAllParameterKeys(&keys, NULL), "tableLen is NULL");
}

static const char *log_of_an_init(void)
{
    ncclComm_t other;

    ncclResetDebugInitInternal();
    begin_capture();
    ncclResult_t result = ncclCommInitAll(&other, 1, NULL);
    const char *log = end_capture();
    WORKS(result), WORKS(ncclCommDestroy(other));
    return log;
}

static void the_log_level_can_be_reset(void **state)
{
    (void)state;
    setenv("NCCL_DEBUG", "INFO", 1);
    assert_contains(log_of_an_init(), "weft: ");
    unsetenv("NCCL_DEBUG");
    assert_string_equal(log_of_an_init(), "");
}

static void a_failed_request_to_encrypt_stops_init(void **state)
{
    struct weft_nccl_encryption config = WEFT_NCCL_ENCRYPTION_INITIALIZER;
    const ncclEncryptionConfig_t *given = (void *)&config;
    ncclUniqueId id = {0};
    ncclComm_t other;

    (void)state;
    config.mode = WEFT_NCCL_ENCRYPTION_PSK;
    REFUSED(ncclSetEncryption(given), "config->psk is NULL");
    config.psk = "a short key";
    REFUSED(ncclSetEncryption(given), "has 11 bytes, but needs 32");
    FAILS(ncclInvalidUsage, ncclGetUniqueId(&id), "ncclGetUniqueId: the program asked for encr");
    FAILS(ncclInvalidUsage, ncclCommInitRank(&other, 1, id, 0), "asked for encryption");
    FAILS(ncclInvalidUsage, ncclCommInitAll(&other, 1, NULL), "asked for encryption");
    config.mode = 7;
    REFUSED(ncclSetEncryption(given), "7 is not an ncclEncryptionMode_t");
    config.mode = WEFT_NCCL_ENCRYPTION_NONE;
    WORKS(ncclSetEncryption(given));
    WORKS(ncclCommInitRank(&other, 1, id, 0)), WORKS(ncclCommDestroy(other));
    config.magic = 0;
    REFUSED(ncclSetEncryption(given), "not initialised");
    WORKS(ncclSetEncryption(NULL));
}

#define NAME(function, feature) #function,

static void what_the_page_calls_refused_says_so(void **state)
{
    static const char *const refused[] = {WEFT_NCCL_REFUSED(NAME)};
    char *page = strdup(read_file(COMPATIBILITY_PAGE));
    int count = 0;

    (void)state;
    for (char *rest = page, *row; (row = strsep(&rest, "\n"));) {
        for (char *name; strstr(row, "| refused |") && (name = strstr(row, "`nccl")); count++) {
            row = name + 1;
            name = strsep(&row, "`");
            ncclResult_t (*call)(void) = dlsym(RTLD_DEFAULT, name);

            assert_non_null(call);
            FAILS(ncclInvalidUsage, call(), "does not have NCCL's device API");
            assert_contains(ncclGetLastError(NULL), name);
        }
    }
    free(page);
    assert_int_equal(count, COUNT(refused));
}

static void assert_team(struct weft_nccl_team team, int size, int rank, int stride)
{
    assert_memory_equal(&team, (&(struct weft_nccl_team){size, rank, stride}), sizeof team);
}

static void each_rank_is_a_team_of_its_own(void **state)
{
    ncclComm_t three[3];

    (void)state;
    WORKS(ncclCommInitAll(three, 3, NULL));
    assert_team(ncclTeamWorld(three[2]), 3, 2, 1);
    assert_team(ncclTeamRail(three[2]), 3, 2, 1);
    assert_team(ncclTeamLsa(three[2]), 1, 0, 1);
    assert_team(ncclTeamCft(three[2], 0), 1, 0, 1);
    assert_team(ncclTeamCftMultimem(three[2]), 1, 0, 1);
    assert_int_equal(ncclTeamRankToWorld(three[2], ncclTeamLsa(three[2]), 0), 2);
    assert_int_equal(ncclTeamRankToWorld(three[2], (struct weft_nccl_team){2, 1, 2}, 0), 0);
    assert_int_equal(ncclTeamRankToLsa(three[2], ncclTeamWorld(three[2]), 2), 0);
    for (int rank = 0; rank < 3; rank++)
        WORKS(ncclCommDestroy(three[rank]));
    assert_team(ncclTeamLsa(three[2]), 0, 0, 0);
    assert_int_equal(ncclTeamRankToWorld(NULL, (struct weft_nccl_team){1, 0, 1}, 0), -1);
    assert_int_equal(ncclLLA2ACalcSlots(5, 9), 10);
}

static ncclResult_t copy_with(const void *config)
{
    int from = 42, to = 0;
    ncclResult_t result = ncclAllGatherConfig(&from, &to, 1, ncclInt32, comm, NULL, config);

    assert_int_equal(to, result == ncclSuccess ? from : 0);
    return result;
}

static void a_bad_config_is_refused(void **state)
{
    struct weft_nccl_coll_config config = WEFT_NCCL_COLL_CONFIG_INITIALIZER;

    (void)state;
    REFUSED(copy_with(&(struct weft_nccl_coll_config){0}), "NCCL_COLLCONFIG_INITIALIZER");
    config.algSelection = "RING+^RING_LL, rnig";
    REFUSED(copy_with(&config), "AllGatherConfig: \"rnig\" in algSelection");
    config.forceAlgSelection = 2;
    REFUSED(copy_with(&config), "forceAlgSelection is 2");
    config.forceAlgSelection = 0;
    config.CTAPolicy = 4;
    REFUSED(copy_with(&config), "CTAPolicy is 4");
    WORKS(ncclGroupStart());
    assert_int_equal(copy_with(&config), ncclInvalidArgument);
    assert_int_equal(ncclGroupEnd(), ncclInvalidArgument);
    config.CTAPolicy = NCCL_CTA_POLICY_ZERO;
    WORKS(copy_with(&config));
}

static struct weft_call call_from(const void *config)
{
    struct weft_call call = {0};

    assert_int_equal(weft_nccl_coll_config("AllReduce", config, &call), WEFT_OK);
    return call;
}

static void a_config_of_any_length_reaches_the_call(void **state)
{
    struct {
        struct weft_nccl_coll_config known;
        char newer[24];
    } config = {WEFT_NCCL_COLL_CONFIG_INITIALIZER, "of a later release"};

    (void)state;
    config.known.size = sizeof config;
    config.known.minCTAs = 2;
    config.known.maxCTAs = 6;
    config.known.launchCompletionEvent = (void *)&config;
    struct weft_call call = call_from(&config);
    assert_true(call.min_blocks == 2 && call.max_blocks == 6 && call.launched == &config);

    config.known.size = offsetof(struct weft_nccl_coll_config, launchCompletionEvent);
    config.known.minCTAs = 7;
    call = call_from(&config);
    assert_true(call.min_blocks == 0 && call.max_blocks == 6 && !call.launched);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_number_reads_as_any_type_that_holds_it),
        cmocka_unit_test(text_is_the_value_in_force),
        cmocka_unit_test(raw_bytes_need_room),
        cmocka_unit_test(every_key_binds_and_nothing_else),
        cmocka_unit_test(the_log_level_can_be_reset),
        cmocka_unit_test(what_the_page_calls_refused_says_so),
        cmocka_unit_test(each_rank_is_a_team_of_its_own),
        cmocka_unit_test(a_bad_config_is_refused),
        cmocka_unit_test(a_config_of_any_length_reaches_the_call),
        cmocka_unit_test(a_failed_request_to_encrypt_stops_init),
    };

    clear_settings();
    setenv("WEFT_DEVICE", "host", 1);
    return cmocka_run_group_tests(tests, open_comm, close_comm);
}

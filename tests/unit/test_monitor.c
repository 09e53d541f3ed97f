#include "agent/monitor/alerts.h"
#include "agent/monitor/metrics.h"
#include "agent/monitor/sample.h"
#include "agent/monitor/webhook.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "tests/unit/unit.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

#define LAG_MS 100000

static struct alerts alerts;

/* One task's, given the members of its status with ' for ". */
static json_t *samples_of(enum task_kind kind, const char *members)
{
    char *text = memory_format("{'name': 'main', %s}", members);
    for (char *at = text; (at = strchr(at, '\'')) != NULL;)
        *at = '"';
    json_t *status = json_loads(text, 0, NULL);
    ck_assert_msg(status != NULL, "%s", text);
    json_t *samples = json_pack("[o]", sample_new(kind, status));
    json_decref(status);
    free(text);
    return samples;
}

/* Without members the task is gone. */
static void expect(enum task_kind kind, int64_t now_s, const char *members, const char *wanted)
{
    json_t *samples = members != NULL ? samples_of(kind, members) : json_array();
    json_t *events = alerts_review(&alerts, samples, LAG_MS, now_s * 1000000);
    struct buffer seen = {0};
    for (size_t i = 0; i < json_array_size(events); i++) {
        buffer_separate(&seen, ", ");
        buffer_format(&seen, "%s %s", text_field(json_array_get(events, i), "alert"),
                      text_field(json_array_get(events, i), "status"));
    }
    ck_assert_msg(text_equal(buffer_text(&seen), wanted), "at %d s: \"%s\"", (int)now_s, buffer_text(&seen));
    buffer_free(&seen);
    json_decref(events);
    json_decref(samples);
}

START_TEST(test_block_lasts_until_the_task_works_or_goes)
{
    expect(TASK_PUBLICATION, 1, "'state': 'blocked', 'error': {'id': 'a'}", "blocked firing");
    expect(TASK_PUBLICATION, 2, "'state': 'starting'", "");
    expect(TASK_PUBLICATION, 3, "'state': 'blocked', 'error': {'id': 'a'}", "");
    expect(TASK_PUBLICATION, 4, "'state': 'blocked', 'error': {'id': 'b'}", "blocked firing");
    expect(TASK_PUBLICATION, 5, "'state': 'streaming'", "blocked resolved");
    expect(TASK_PUBLICATION, 6, "'state': 'blocked', 'error': {'id': 'b'}", "blocked firing");
    expect(TASK_PUBLICATION, 7, NULL, "blocked resolved");
    expect(TASK_PUBLICATION, 8, NULL, "");
}
END_TEST

#define COMPLETE(minute) "'complete_through': '1970-01-01T00:" minute ":00.500000Z'"

START_TEST(test_lag_counts_silence_and_does_not_flap)
{
    expect(TASK_SUBSCRIPTION, 160, "'state': 'streaming', 'lag_seconds': 0.1, " COMPLETE("01"), "");
    expect(TASK_SUBSCRIPTION, 161, "'state': 'streaming', 'lag_seconds': 0.1, " COMPLETE("01"), "lag firing");
    expect(TASK_SUBSCRIPTION, 210, "'state': 'streaming', " COMPLETE("02"), "");
    expect(TASK_SUBSCRIPTION, 211, "'state': 'starting'", "");
    expect(TASK_SUBSCRIPTION, 212, "'state': 'streaming', " COMPLETE("03"), "lag resolved");
    expect(TASK_SUBSCRIPTION, 900, "'state': 'paused', " COMPLETE("03"), "");
    alerts_free(&alerts);
}
END_TEST

START_TEST(test_lag_that_the_pace_of_proofs_accounts_for_raises_nothing)
{
    expect(TASK_SUBSCRIPTION, 760, "'state': 'streaming', 'lag_allowance_seconds': 600, " COMPLETE("01"), "");
    expect(TASK_SUBSCRIPTION, 761, "'state': 'streaming', 'lag_allowance_seconds': 600, " COMPLETE("01"),
           "lag firing");
    alerts_free(&alerts);
}
END_TEST

START_TEST(test_first_copy_is_no_lag_but_a_target_never_reached_is)
{
    expect(TASK_SUBSCRIPTION, 1, "'state': 'copying'", "");
    expect(TASK_SUBSCRIPTION, 500, "'state': 'copying'", "");
    expect(TASK_SUBSCRIPTION, 501, "'state': 'retrying', 'lag_seconds': 500", "");
    expect(TASK_SUBSCRIPTION, 602, "'state': 'retrying'", "lag firing");
    alerts_free(&alerts);
}
END_TEST

START_TEST(test_slot_alert_lasts_until_there_is_another)
{
    expect(TASK_PUBLICATION, 1, "'state': 'retrying', 'slots_lost': 1, 'lacks_slot': true",
           "slot_lost firing");
    expect(TASK_PUBLICATION, 2, "'state': 'starting', 'slots_lost': 1", "");
    expect(TASK_PUBLICATION, 3, "'state': 'streaming', 'slots_lost': 1", "slot_lost resolved");
    expect(TASK_PUBLICATION, 4, "'state': 'streaming', 'slots_lost': 2", "slot_lost firing");
    expect(TASK_PUBLICATION, 5, "'state': 'streaming', 'slots_lost': 2", "slot_lost resolved");
    alerts_free(&alerts);
}
END_TEST

#define ROOM(wal, disk)                                                                                                          \
    "'state': 'streaming', 'max_source_wal_bytes': 100, 'disk_bytes': 100, 'wal_is_measured': true, 'retained_wal_bytes': " #wal \
    ", 'disk_free_bytes': " #disk

START_TEST(test_limits_warn_early_and_end_well_below)
{
    expect(TASK_PUBLICATION, 1, ROOM(79, 11), "");
    expect(TASK_PUBLICATION, 2, ROOM(81, 9), "source_wal firing, disk firing");
    expect(TASK_PUBLICATION, 3, ROOM(75, 11), "");
    expect(TASK_PUBLICATION, 4, ROOM(69, 13), "source_wal resolved, disk resolved");
    expect(TASK_PUBLICATION, 5, "'state': 'streaming', 'gear': 'waiting'", "journal_full firing");
    expect(TASK_PUBLICATION, 14, "'state': 'streaming'", "");
    expect(TASK_PUBLICATION, 15, "'state': 'streaming'", "journal_full resolved");
    alerts_free(&alerts);
}
END_TEST

#define UNREAD(bytes)                                                                                        \
    "'state': 'streaming', 'journal_max_bytes': 100, 'journal_bytes': 99, 'journal_unread_bytes': " #bytes

START_TEST(test_journal_warns_of_unread_changes_but_not_of_history)
{
    expect(TASK_PUBLICATION, 1, UNREAD(69), "");
    expect(TASK_PUBLICATION, 2, UNREAD(71), "journal_filling firing");
    expect(TASK_PUBLICATION, 3, UNREAD(51), "");
    expect(TASK_PUBLICATION, 4, UNREAD(49), "journal_filling resolved");
    alerts_free(&alerts);
}
END_TEST

START_TEST(test_capture_that_stays_stopped_is_told_once)
{
    expect(TASK_PUBLICATION, 1, "'state': 'retrying'", "");
    expect(TASK_PUBLICATION, 90, "'state': 'streaming'", "");
    expect(TASK_PUBLICATION, 100, "'state': 'paused'", "");
    expect(TASK_PUBLICATION, 199, "'state': 'starting'", "");
    expect(TASK_PUBLICATION, 201, "'state': 'retrying'", "capture_stopped firing");
    expect(TASK_PUBLICATION, 202, "'state': 'streaming'", "capture_stopped resolved");
    expect(TASK_PUBLICATION, 203, "'state': 'blocked', 'error': {'id': 'a'}", "blocked firing");
    expect(TASK_PUBLICATION, 900, "'state': 'blocked', 'error': {'id': 'a'}", "");
    alerts_free(&alerts);
}
END_TEST

static void restart(void)
{
    json_t *firing = alerts_firing(&alerts);
    alerts_free(&alerts);
    alerts_recall(&alerts, firing);
    json_decref(firing);
}

START_TEST(test_after_a_restart_an_alert_waits_for_evidence_then_fires_again_or_ends)
{
    expect(TASK_PUBLICATION, 1, ROOM(81, 9), "source_wal firing, disk firing");
    restart();
    expect(TASK_PUBLICATION, 2, "'state': 'streaming', 'max_source_wal_bytes': 100, 'retained_wal_bytes': 0",
           "");
    expect(TASK_PUBLICATION, 3, ROOM(81, 50), "source_wal firing, disk resolved");
    expect(TASK_PUBLICATION, 4, ROOM(81, 50), "");
    restart();
    expect(TASK_PUBLICATION, 5, NULL, "source_wal resolved");
}
END_TEST

START_TEST(test_labels_are_escaped_and_the_unknown_is_left_out)
{
    struct buffer out = {0};
    json_t *samples = samples_of(TASK_SUBSCRIPTION,
                                 "'peer': 'a\\'b\\\\c\\nd', 'changes': 1234567890123, 'lag_seconds': null");
    metrics_add_tasks(&out, samples);
    ck_assert_ptr_nonnull(strstr(
        buffer_text(&out),
        "\nrunnel_changes_total{kind=\"subscription\",name=\"main\",peer=\"a\\\"b\\\\c\\nd\"} 1234567890123\n"));
    ck_assert_ptr_null(strstr(buffer_text(&out), "\nrunnel_lag_seconds"));
    json_decref(samples);
    buffer_free(&out);
}
END_TEST

START_TEST(test_queue_of_an_unreachable_webhook_is_bounded)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int deaf = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(deaf >= 0 && bind(deaf, (struct sockaddr *)&place, sizeof place) == 0 &&
              getsockname(deaf, (struct sockaddr *)&place, &(socklen_t){sizeof place}) == 0);
    ck_assert_int_eq(setenv("no_proxy", "*", 1), 0);
    char *url = memory_format("http://127.0.0.1:%d/", ntohs(place.sin_port));
    json_t *alert = json_object();
    struct webhook *webhook = webhook_new();
    webhook_set_url(webhook, url);
    for (int i = 0; i < WEBHOOK_MAX_QUEUED + 7; i++)
        webhook_post(webhook, alert);
    ck_assert_uint_eq(webhook_counts(webhook).queued, WEBHOOK_MAX_QUEUED);
    ck_assert_uint_eq(webhook_counts(webhook).dropped, 7);
    webhook_set_url(webhook, NULL);
    ck_assert_uint_eq(webhook_counts(webhook).queued, 0);
    webhook_free(webhook);
    json_decref(alert);
    free(url);
    close(deaf);
}
END_TEST

int main(void)
{
    return UNIT_RUN(
        "monitor", test_block_lasts_until_the_task_works_or_goes, test_lag_counts_silence_and_does_not_flap,
        test_lag_that_the_pace_of_proofs_accounts_for_raises_nothing,
        test_first_copy_is_no_lag_but_a_target_never_reached_is, test_slot_alert_lasts_until_there_is_another,
        test_limits_warn_early_and_end_well_below, test_labels_are_escaped_and_the_unknown_is_left_out,
        test_journal_warns_of_unread_changes_but_not_of_history, test_capture_that_stays_stopped_is_told_once,
        test_after_a_restart_an_alert_waits_for_evidence_then_fires_again_or_ends,
        test_queue_of_an_unreachable_webhook_is_bounded);
}

#include "agent/supervisor/runner.h"

#include "agent/console/remote.h"
#include "agent/remote.h"
#include "feed/feed.h"

/* The agent that a publication dials has no name here, and gets every row. */
static const char *name_in_rows(const char *peer)
{
    return text_equal(peer, OFFER_PEER) ? NULL : peer;
}

static struct feed *open_feed(void *publisher, const char *peer, const char *reader)
{
    return publisher_feed(publisher, reader, name_in_rows(peer));
}

static bool is_capturing(void *publisher)
{
    return publisher_is_capturing(publisher);
}

static uint64_t backlog(void *publisher, const char *peer)
{
    return publisher_backlog(publisher, peer);
}

static bool answer_query(void *journal, const char *peer, const char *question, struct receiver receiver,
                         const struct stop *stop, struct error *err)
{
    struct console_scope scope = *(const struct console_scope *)journal;
    scope.sieve = sieve_for(scope.publication, name_in_rows(peer));
    return console_answer_peer(scope, question, receiver, stop, err);
}

static void serve(struct runner *runner, const struct task_config *config, const char *folder)
{
    runner->journal = (struct console_scope){.publication = &config->section.publication,
                                             .folder = folder,
                                             .journal = publisher_journal(runner->publisher),
                                             .knows_rules = true,
                                             .journal_max_cost = config->section.max_query_cost};
    uint64_t max_rate = config->section.max_rate;
    struct offer_options offer = remote_offer_options(config);
    runner->service = service_new((struct feed_source){open_feed, is_capturing, backlog, runner->publisher},
                                  (struct answerer){answer_query, &runner->journal},
                                  max_rate != SIZE_UNLIMITED ? max_rate : 0);
    directory_publish(runner->directory, config->name, runner->service);
    if (offer.url != NULL)
        runner->offer = offer_open(&offer, runner->service);
}

bool runner_open(struct runner *runner, const struct task_config *config, const char *folder,
                 const struct runner *upstream, struct directory *directory, struct error *err)
{
    runner->directory = directory;
    if (config->kind == TASK_PUBLICATION) {
        if ((runner->publisher = publisher_open(&config->section.publication, folder, err)) != NULL)
            serve(runner, config, folder);
        return runner->publisher != NULL;
    }
    if (upstream != NULL)
        publisher_expect(upstream->publisher, config->name);
    if (config->feed.kind != FEED_KAFKA)
        runner->feed = upstream != NULL ? publisher_feed(upstream->publisher, config->name, NULL)
                                        : remote_open_feed(config, directory);
    runner->subscription = subscription_open(&config->section.subscription, folder, runner->feed, err);
    if (runner->subscription == NULL)
        runner_close(runner);
    return runner->subscription != NULL;
}

void runner_close(struct runner *runner)
{
    subscription_close(runner->subscription);
    feed_close(runner->feed);
    offer_close(runner->offer);
    if (runner->service != NULL)
        directory_withdraw(runner->directory, runner->service);
    service_free(runner->service);
    publisher_close(runner->publisher);
    *runner = (struct runner){0};
}

void runner_run(const struct runner *runner, const struct stop *stop, struct error *err)
{
    if (runner->publisher != NULL)
        publisher_run(runner->publisher, stop, err);
    else
        runner->subscription->ask->run(runner->subscription, stop, err);
}

int64_t runner_rest(const struct runner *runner, const struct stop *stop)
{
    return runner->publisher != NULL ? publisher_tend_source(runner->publisher, stop) : INT32_MAX;
}

json_t *runner_status(const struct runner *runner, bool is_brief, struct task_standing *standing)
{
    if (runner->publisher == NULL)
        return runner->subscription->ask->status(runner->subscription, is_brief, standing);
    *standing = (struct task_standing){.state = publisher_is_capturing(runner->publisher) ? TASK_STREAMING
                                                                                          : TASK_STARTING};
    json_t *status = publisher_status(runner->publisher, is_brief);
    json_object_set_new(status, "offer", runner->offer != NULL ? offer_status(runner->offer) : json_null());
    return status;
}

bool runner_is_offline(const struct runner *runner)
{
    char words[512];
    return runner->feed != NULL &&
           runner->feed->ask->waiting_for(runner->feed, words, sizeof words) == FEED_OFFLINE;
}

bool runner_answer(const struct runner *runner, enum answer answer, const char *id, bool dry_run)
{
    return runner->publisher != NULL
               ? publisher_answer(runner->publisher, answer, id, dry_run)
               : runner->subscription->ask->answer(runner->subscription, answer, id, dry_run);
}

void runner_resume(const struct runner *runner)
{
    if (runner->subscription != NULL)
        runner->subscription->ask->resume(runner->subscription);
}

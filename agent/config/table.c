/* The rows behind options.h. After a change, run: build/runnel help reference > docs/reference.md */
#include "agent/config/config.h"
#include "agent/config/options.h"
#include "feed/kafka/address.h"
#include "subscriber/sinks/kafka/debezium/settings.h"

#define SECOND 1000LL
#define HOUR (3600 * SECOND)
#define DAY (24 * HOUR)

#define OF_FILE(field) .scope = SCOPE_FILE, .offset = offsetof(struct config, field)
#define OF_PEER(field) .scope = SCOPE_PEER, .offset = offsetof(struct peer_config, field)
#define OF_TASK(kind, field) .scope = SCOPE_##kind, .offset = offsetof(struct task_section, field)
#define OF_PUBLICATION(field) OF_TASK(PUBLICATION, publication.field)
#define OF_SUBSCRIPTION(field) OF_TASK(SUBSCRIPTION, subscription.field)
#define OF_TABLE(field) .scope = SCOPE_TABLE, .offset = offsetof(struct table_rule, field)
#define OF_OVERRIDE(field) .scope = SCOPE_OVERRIDE, .offset = offsetof(struct override, field)
#define STALL_TIMEOUT                                                                                        \
    .key = "stall_timeout", .flag = "stall-timeout", .type = OPTION_DURATION, .preset = "30s",               \
    .least = SECOND, .most = HOUR,                                                                           \
    .help = "After this much silence from a server, Runnel checks whether it or the link is dead."

#define MAX_QUERY_COST                                                                                       \
    .key = "max_query_cost", .type = OPTION_COUNT, .preset = "20000000", .least = 1, .most = 1000000000000

/* What a subscription and its overrides have in common. */
#define COPY                                                                                                 \
    .key = "copy", .type = OPTION_CHOICE, .choices = {[COPY_HISTORY] = "true", [COPY_NOTHING] = "false"},    \
    .help = "Whether the rows that a table already has are copied. If not, it takes changes from now on."
#define DEDUP                                                                                                \
    .key = "dedup", .type = OPTION_DEDUP,                                                                    \
    .choices = {[DEDUP_OVERRIDE] = "override",    [DEDUP_MERGE] = "merge",   [DEDUP_DISCARD] = "discard",    \
                [DEDUP_NEWEST] = "newest:COLUMN", [DEDUP_REJECT] = "reject", [DEDUP_KEEP] = "keep"},         \
    .help = "What an inserted or copied row does when the target already has its key."
#define WRITE                                                                                                \
    .key = "write", .type = OPTION_CHOICE,                                                                   \
    .choices =                                                                                               \
        {[WRITE_MIRROR] = "mirror", [WRITE_SOFT_DELETE] = "soft_delete", [WRITE_HISTORY] = "history"},       \
    .help = "What the target keeps: the source's rows, deleted rows too, or every version."
#define DELETES                                                                                              \
    .key = "deletes", .type = OPTION_CHOICE,                                                                 \
    .choices = {[DELETES_APPLY] = "apply", [DELETES_IGNORE] = "ignore"},                                     \
    .help = "Whether a delete, truncate or repair may remove rows from the target."
#define SOURCE_RETENTION                                                                                     \
    .key = "source_retention", .type = OPTION_DURATION, .least = 1, .most = 36500 * DAY,                     \
    .help = "Rows with an older event time are never deleted. For tables that have a time."
/* How a task calls another agent. */
/* clang-format off */
#define DIAL(kind, group) \
    {OF_TASK(kind, dial.token.text), .key = group "token", .type = OPTION_TOKEN, .unset = "none", \
     .help = "What the other agent knows this one by."}, \
    {OF_TASK(kind, dial.token.file), .key = group "token_file", TOKEN_FILE}, \
    {OF_TASK(kind, dial.ca), .key = group "ca", .type = OPTION_FILE, .unset = "the system's", \
     .help = "The authorities that may sign the other agent's certificate."}, \
    {OF_TASK(kind, dial.cert), .key = group "cert", .type = OPTION_FILE, .unset = "none", \
     .help = "A client certificate, in place of a token."}, \
    {OF_TASK(kind, dial.key), .key = group "key", .type = OPTION_FILE, .unset = "none", .help = "Its key."}, \
    {OF_TASK(kind, dial.proxy), .key = group "proxy", .type = OPTION_PROXY, .unset = "`https_proxy` and its kin", \
     .help = "An HTTP or SOCKS proxy."}
/* clang-format on */
#define TOKEN_FILE .type = OPTION_FILE, .unset = "none", .help = "A file with the token."
#define INHERITED .unset = "the subscription's"

/* clang-format off */
const struct option options[] = {
    {OF_FILE(state), .key = "state", .type = OPTION_PATH, .unset = "$XDG_STATE_HOME/runnel",
     .help = "The state folder."},
    {OF_FILE(listener.address), .key = "listen", .type = OPTION_LISTEN, .unset = "no port is opened",
     .help = "Where peers connect. Anything but loopback needs `tls` or `insecure`."},
    {OF_FILE(listener.cert), .key = "tls.cert", .type = OPTION_FILE, .unset = "plain HTTP",
     .help = "This agent's certificate, with its chain."},
    {OF_FILE(listener.key), .key = "tls.key", .type = OPTION_FILE, .unset = "none", .help = "Its key."},
    {OF_FILE(listener.client_ca), .key = "tls.client_ca", .type = OPTION_FILE, .unset = "none",
     .help = "The authorities that may sign peers' certificates."},
    {OF_FILE(listener.is_insecure), .key = "insecure", .type = OPTION_BOOLEAN, .preset = "false",
     .help = "Allows plain HTTP from other machines, where something else encrypts the link."},
    {OF_FILE(monitoring.metrics_address), .key = "metrics_listen", .type = OPTION_LISTEN, .unset = "no port is opened",
     .help = "A port with only [the metrics and the probes](monitoring.md), in plain HTTP."},
    {OF_FILE(monitoring.metrics_token.text), .key = "metrics_token", .type = OPTION_TOKEN,
     .unset = "none; `listen` then shows them only to this machine",
     .help = "The bearer token that `/metrics` asks for, on both ports."},
    {OF_FILE(monitoring.metrics_token.file), .key = "metrics_token_file", TOKEN_FILE},
    {OF_FILE(monitoring.webhook), .key = "alerts.webhook", .type = OPTION_WEBHOOK, .unset = "no alerts",
     .help = "Where [alerts](monitoring.md#alerts) are posted. It is never logged."},
    {OF_FILE(monitoring.lag_ms), .key = "alerts.lag", .type = OPTION_DURATION, .preset = "5m", .least = SECOND,
     .most = 365 * DAY, .help = "How far a subscription may fall behind before an alert."},
    {OF_FILE(monitoring.log_format), .key = "log_format", .type = OPTION_CHOICE,
     .choices = {[LOG_FORMAT_TEXT] = "text", [LOG_FORMAT_JSON] = "json"}, .preset = "text",
     .help = "Whether the agent logs lines of text, or a JSON object on each line."},

    {OF_PEER(token), .key = "token", .type = OPTION_TOKEN, .unset = "a certificate with its name",
     .help = "What the peer is known by."},
    {OF_PEER(token_files), .key = "token_file", .type = OPTION_FILES, .unset = "none",
     .help = "A file with the token. While you [rotate it](fleet.md#boxes-come-and-go), list two."},
    {OF_PEER(publications), .key = "publications", .type = OPTION_NAMES, .unset = "none",
     .help = "The publications of this file that it may read."},
    {OF_PEER(offers), .key = "offers", .type = OPTION_NAMES, .unset = "none",
     .help = "The publications of its own that it may dial in with."},

    {OF_PUBLICATION(source), .key = "source", .flag = "source", .type = OPTION_URL,
     .help = "The database to read, as anything that libpq accepts. Of several hosts, the primary is taken, unless `target_session_attrs=standby` asks for a standby."},
    {OF_PUBLICATION(password_command), .key = "password_command", .type = OPTION_WORDS, .unset = "none",
     .help = "A program and its arguments, run with no shell for each connection. It prints the source's password."},
    {OF_PUBLICATION(tables), .key = "tables", .flag = "table", .type = OPTION_PATTERNS,
     .unset = "every user table",
     .help = "The tables to publish."},
    {OF_PUBLICATION(rules), .key = "tables", .type = OPTION_RULES, .unset = "none",
     .help = "In place of a pattern, an entry may be a map that also says what to publish of those tables."},
    {OF_PUBLICATION(exclude_tables), .key = "exclude_tables", .flag = "exclude-table",
     .type = OPTION_PATTERNS, .unset = "none",
     .help = "Tables to leave out, even where they are selected. A name without * that matches no table gets a warning."},
    {OF_PUBLICATION(operations), .key = "operations", .type = OPTION_OPERATIONS,
     .preset = "insert, update, delete, truncate",
     .help = "The kinds of change to publish."},
    {OF_PUBLICATION(replica_identity), .key = "replica_identity", .flag = "replica-identity", .type = OPTION_CHOICE,
     .choices = {[IDENTITY_POLICY_KEEP] = "keep", [IDENTITY_POLICY_FULL] = "full"}, .preset = "keep",
     .help = "With full, tables with no key get REPLICA IDENTITY FULL until the publication is dropped. Their "
             "updates then cost WAL, and not scans."},
    {OF_PUBLICATION(mode), .key = "mode", .flag = "mode", .type = OPTION_CHOICE,
     .choices = {[MODE_STREAM] = "stream", [MODE_BATCH] = "batch"}, .preset = "stream",
     .help = "Whether changes are passed on at once, or gathered for an interval."},
    {OF_PUBLICATION(interval_ms), .key = "interval", .flag = "interval", .type = OPTION_DURATION,
     .preset = "2s", .least = 1, .most = DAY,
     .help = "How long batch mode gathers changes."},
    {OF_PUBLICATION(heartbeat_ms), .key = "heartbeat", .flag = "heartbeat", .type = OPTION_DURATION,
     .preset = "2s", .least = 10, .most = DAY,
     .help = "How often an idle source tells subscribers that they are complete."},
    {OF_PUBLICATION(retain_ms), .key = "journal.retain", .flag = "journal-retain", .type = OPTION_DURATION,
     .preset = "24h", .most = 3650 * DAY,
     .help = "How long the journal keeps changes that every subscriber has."},
    {OF_PUBLICATION(max_size), .key = "journal.max_size", .flag = "journal-max-size", .type = OPTION_SIZE,
     .preset = "10GB", .least = MIB, .most = 1024 * (1024 * GIB),
     .help = "The most that the journal takes on disk. When unread changes fill it, WAL waits on the source."},
    {OF_PUBLICATION(durable), .key = "journal.durable", .flag = "journal-durable", .type = OPTION_BOOLEAN,
     .preset = "true",
     .help = "Whether the state folder is on a lasting disk. If not, WAL is confirmed only once it is applied."},
    {OF_PUBLICATION(max_source_wal), .key = "max_source_wal", .flag = "max-source-wal", .type = OPTION_SIZE,
     .preset = "10GB", .least = MIB,
     .help = "The most WAL that may wait on the source. Beyond it the journal's oldest changes go, or "
             "the slot if nothing is captured, and subscribers that lack those changes have a gap."},
    {OF_PUBLICATION(slot), .key = "slot", .flag = "slot", .type = OPTION_SLOT,
     .unset = "derived from the database and the name",
     .help = "The replication slot's name: lower-case letters, digits and underscores."},
    {OF_PUBLICATION(max_cut_age_ms), .key = "max_cut_age", .flag = "max-cut-age", .type = OPTION_DURATION,
     .preset = "6h", .least = 100, .most = 365 * DAY,
     .help = "How long a copy may hold one snapshot, and so hold back vacuum, before it takes a new one."},
    {OF_PUBLICATION(stall_timeout_ms), STALL_TIMEOUT},
    {OF_TASK(PUBLICATION, max_query_cost), MAX_QUERY_COST,
     .help = "The [ceiling](console.md#plans-and-limits) of a query of its journal or source, in rows to read."},
    {OF_TASK(PUBLICATION, max_rate), .key = "max_rate", .type = OPTION_RATE, .preset = "unlimited", .least = KIB,
     .help = "The most that it sends to other agents, all together. Nothing is dropped."},
    {OF_TASK(PUBLICATION, offer_url), .key = "offer_to.url", .type = OPTION_AGENT, .unset = "none",
     .help = "An agent to dial, as in `https://cloud.example:7433`, whose subscriptions then read this publication."},
    DIAL(PUBLICATION, "offer_to."),

    {OF_TABLE(name), .key = "name", .type = OPTION_PATTERN,
     .help = "The tables that the entry selects and describes."},
    {OF_TABLE(columns), .key = "columns", .type = OPTION_COLUMNS, .unset = "all",
     .help = "The columns to publish. They must include the key, the time and the primary tags."},
    {OF_TABLE(exclude_columns), .key = "exclude_columns", .type = OPTION_COLUMNS, .unset = "none",
     .help = "The columns to leave out, in place of a list of those to publish."},
    {OF_TABLE(operations), .key = "operations", .type = OPTION_OPERATIONS, .unset = "the publication's",
     .help = "The kinds of change to publish."},
    {OF_TABLE(where), .key = "where", .type = OPTION_FILTER, .unset = "every row",
     .help = "The rows to publish, as a condition on the columns of the table and of its tag table."},
    {OF_TABLE(peer_column), .key = "peer_column", .type = OPTION_COLUMN, .unset = "every peer gets every row",
     .help = "A peer gets only [the rows that hold its name](fleet.md#set-points-for-the-boxes) in this column."},
    {OF_TABLE(time), .key = "time", .type = OPTION_COLUMN, .unset = "none",
     .help = "The event time: a timestamp or a date, or with `time_unit` a number."},
    {OF_TABLE(time_unit), .key = "time_unit", .type = OPTION_CHOICE,
     .choices = {[EPOCH_S] = "s", [EPOCH_MS] = "ms", [EPOCH_US] = "us", [EPOCH_NS] = "ns"}, .unset = "none",
     .help = "What the event time counts since 1970, if it is a number."},
    {OF_TABLE(primary_tags), .key = "primary_tags", .type = OPTION_COLUMNS, .unset = "none",
     .help = "The columns that name a series. With the time, they name a row."},
    {OF_TABLE(tags), .key = "tags", .type = OPTION_COLUMNS, .unset = "none",
     .help = "The columns that describe a series, in the table or in its tag table."},
    {OF_TABLE(tag_table), .key = "tag_table.name", .type = OPTION_TABLE, .unset = "none",
     .help = "A table with one row of tags for each series. A series without a row there is not published."},
    {OF_TABLE(tag_key), .key = "tag_table.key", .type = OPTION_COLUMNS, .unset = "required with a name",
     .help = "The tag table's columns that match the primary tags, in the same order."},
    {OF_TABLE(inherits), .key = "inherit_rules", .type = OPTION_CHOICE,
     .choices = {[INHERITS_RULES] = "true", [INHERITS_NOTHING] = "false"}, .unset = "`true`",
     .help = "Whether a table keeps [the rules of its former names](filters.md#rules-follow-the-table), and of what it was made of."},

    {OF_TASK(SUBSCRIPTION, from), .key = "from", .type = OPTION_FEEDS,
     .help = "The publication to read. Several URLs are tried in turn."},
    {OF_SUBSCRIPTION(target), .key = "target", .flag = "target", .type = OPTION_TARGET,
     .help = "The database to write, as anything that libpq accepts; or `kafka://broker:9092/TOPIC`."},
    {OF_SUBSCRIPTION(password_command), .key = "password_command", .type = OPTION_WORDS, .unset = "none",
     .help = "The same as a publication's, for a target that is a database."},
    {OF_SUBSCRIPTION(schema), .key = "schema", .flag = "schema", .type = OPTION_CHOICE,
     .choices = {[SCHEMA_TABLES] = "tables", [SCHEMA_NONE] = "none", [SCHEMA_FULL] = "full"},
     .preset = "tables",
     .help = "What Runnel creates and alters on the target: tables and their columns, nothing, or the whole schema."},
    {OF_SUBSCRIPTION(on_gap), .key = "on_gap", .flag = "on-gap", .type = OPTION_CHOICE,
     .choices = {[GAP_RECONCILE] = "reconcile", [GAP_STOP] = "stop"}, .preset = "reconcile",
     .help = "When changes may have been missed: mend the tables unaided, or block and ask."},
    {OF_SUBSCRIPTION(on_error), .key = "on_error", .flag = "on-error", .type = OPTION_CHOICE,
     .choices = {[ON_ERROR_STOP] = "stop", [ON_ERROR_HOLD_TABLE] = "hold_table"}, .preset = "stop",
     .help = "When the target refuses a change: block the whole subscription, or only that table while the "
             "others go on."},
    {OF_SUBSCRIPTION(policy.copy), COPY, .flag = "copy", .preset = "true"},
    {OF_SUBSCRIPTION(policy.dedup), DEDUP, .flag = "dedup", .unset = "[none](time-series.md#repeated-rows): rows go by the source's own key"},
    {OF_SUBSCRIPTION(policy.write), WRITE, .flag = "write", .preset = "mirror"},
    {OF_SUBSCRIPTION(policy.source_retention_ms), SOURCE_RETENTION, .flag = "source-retention", .unset = "none"},
    {OF_SUBSCRIPTION(policy.deletes), DELETES, .flag = "deletes", .preset = "apply"},
    {OF_SUBSCRIPTION(own), .key = "own", .flag = "own", .type = OPTION_CHOICE,
     .choices = {[OWN_IF_EMPTY] = "if_empty", [OWN_ALWAYS] = "true", [OWN_NEVER] = "false"},
     .preset = "if_empty",
     .help = "Where a repair may delete rows that the source lacks: in tables that were empty at the start, "
             "in all, or in none."},
    {OF_SUBSCRIPTION(origin_column), .key = "origin_column", .type = OPTION_COLUMN, .unset = "none",
     .help = "A column of each target table that says where a row came from, and joins its key. It holds the "
             "peer's name, or else the subscription's. For Kafka, a header of each message."},
    {OF_SUBSCRIPTION(max_connections), .key = "max_connections", .flag = "max-connections",
     .type = OPTION_COUNT, .preset = "8", .least = 2, .most = 256,
     .help = "The most connections to the target, for all peers together."},
    {OF_SUBSCRIPTION(stall_timeout_ms), STALL_TIMEOUT},
    {OF_TASK(SUBSCRIPTION, max_query_cost), MAX_QUERY_COST,
     .help = "The [ceiling](console.md#plans-and-limits) of a query of its target, in rows to read."},
    DIAL(SUBSCRIPTION, ""),
    {OF_SUBSCRIPTION(max_block_size), .key = "max_block_size", .type = OPTION_SIZE, .preset = "64MB",
     .least = 8 * MIB, .most = 1536 * MIB,
     .help = "The largest piece that another agent or a topic may bring, uncompressed. A row travels whole."},
    {OF_SUBSCRIPTION(format), .key = "format", .flag = "format", .type = OPTION_CHOICE,
     .choices = {[FORMAT_RUNNEL] = "runnel", [FORMAT_DEBEZIUM] = "debezium"}, .preset = "runnel",
     .help = "For a Kafka target: messages for [other Runnels](kafka.md), or [Debezium's events](debezium.md), whose "
             "topics start with the URL's."},
    {OF_SUBSCRIPTION(partitions), .key = "partitions", .flag = "partitions", .type = OPTION_COUNT, .least = 1,
     .most = KAFKA_MAX_PARTITIONS, .unset = "1; for Debezium's events, the brokers' default",
     .help = "For a Kafka target: how many partitions the changes are spread over."},
    {OF_SUBSCRIPTION(replication_factor), .key = "replication_factor", .flag = "replication-factor",
     .type = OPTION_COUNT, .least = 1, .most = KAFKA_MAX_REPLICAS, .unset = "the number of brokers, up to 3",
     .help = "For a Kafka target: how many replicas each topic gets that Runnel creates."},
    {OF_SUBSCRIPTION(kafka), .key = "kafka", .type = OPTION_PROPERTIES, .check_property = kafka_check_property,
     .unset = "none", .help = "Properties for librdkafka, such as those of TLS and SASL."},
    {OF_SUBSCRIPTION(debezium), .key = "debezium", .type = OPTION_PROPERTIES,
     .check_property = debezium_check_property, .unset = "Debezium's defaults",
     .help = "For `format: debezium`: [Debezium's own properties](debezium.md#properties)."},
    {OF_SUBSCRIPTION(overrides), .key = "overrides", .type = OPTION_OVERRIDES, .unset = "none",
     .help = "Settings for some of the tables. They select nothing."},

    {OF_OVERRIDE(name), .key = "name", .type = OPTION_PATTERN,
     .help = "The tables that the entry is for, by their names on the source."},
    {OF_OVERRIDE(into), .key = "into", .type = OPTION_DESTINATION, .unset = "the source's name",
     .help = "The table to write. With `*` for the table, as in `archive.*`, only the schema changes."},
    {OF_OVERRIDE(policy.copy), COPY, INHERITED},
    {OF_OVERRIDE(policy.dedup), DEDUP, INHERITED},
    {OF_OVERRIDE(policy.write), WRITE, INHERITED},
    {OF_OVERRIDE(policy.source_retention_ms), SOURCE_RETENTION, INHERITED},
    {OF_OVERRIDE(policy.deletes), DELETES, INHERITED},

    {.key = NULL},
};
/* clang-format on */

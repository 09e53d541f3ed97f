/* Prints docs/reference.md. */
#include "agent/commands/help.h"
#include "core/base/backoff.h"

static const char introduction[] =
    "# Reference\n\n"
    "Every command, flag and configuration key. `runnel help reference` prints this page from the tables that "
    "the parser\nreads, so change those, not the page.\n\n"
    "## Commands\n\n"
    "A **task** is a publication, which captures a source, or a subscription, which writes a target. A name "
    "that is both\nmeans both. A [fleet](fleet.md) has a task `NAME/PEER` for each peer, and `NAME` means them all.\nCommands reach a running agent through a private socket in its state folder. "
    "Results go to standard\noutput, logs and progress to standard error.\n";

static const char behaviour[] =
    "\n## Signals\n\n"
    "| Signal | Effect |\n|---|---|\n"
    "| SIGTERM, SIGINT | The first stops cleanly. The second exits at once, with status 1; no change is lost "
    "either way. |\n"
    "| SIGHUP | `run` reloads its file and those that it names. New tasks start, removed ones stop and keep their slot, and changed "
    "ones restart, a publication with its subscriptions. A bad file adds nothing, and still stops the tasks and locks out "
    "the peers that it lacks. `sync` "
    "ignores it. |\n"
    "\n## States\n\n"
    "| State | Meaning |\n|---|---|\n"
    "| `starting` | Connecting, or waiting for the checks of a first start |\n"
    "| `copying` | Making the first copy of some tables |\n"
    "| `reconciling` | Comparing and mending tables that are in doubt |\n"
    "| `streaming` | Passing on changes |\n"
    "| `waiting` | No new changes reach a subscription: its publication is paused, blocked, out of room, out of reach or without its source, or its topic has been silent for `stall_timeout`. `waiting_for` says more. |\n"
    "| `offline` | The peer that dials in with this subscription's changes is not connected |\n"
    "| `paused` | Stopped by `pause` |\n"
    "| `retrying` | Failed in a way that may pass. It tries again without end, at most %d s apart. |\n"
    "| `blocked` | Needs a person. It tries again on `resume`, on `skip`, and when the agent restarts. |\n"
    "| `stopped` | No agent is running |\n\n"
    "`status --json` prints `{\"running\", \"pid\", \"reload_error\", \"publications\", \"subscriptions\"}`. A running agent adds\n`peers`, each with `name`, `version`, `last_contact`, `backlog_bytes` and `certificate_expires`, and `certificates`, each with\n`name`, `file` and `expires`. Each task has:\n\n"
    "| Field | Meaning |\n|---|---|\n"
    "| `name`, `state`, `tables` | Its name, one of the states above, and an object for each table |\n"
    "| `error` | Why it is retrying or blocked: `id`, `message`, `detail`, `fix`, `sqlstate`, `table`, `key`; "
    "else null |\n"
    "| `created_by`, `created_at`, `last_start`, `last_stop` | Its history |\n"
    "| `last_failure` | `time`, `reason` and the whole `error`; null if it never failed |\n"
    "| `source`, `slot`, `journal_bytes`, `retained_wal_bytes`, `warnings` | Of a publication |\n"
    "| `gear` | Of a publication: `stream` near the source's end, `gulp` while it catches up, `waiting` while its journal is full |\n"
    "| `bytes`, `reconnects`, `conflicts`, `slots_lost` | Counts since the agent's start, as in the [metrics](monitoring.md) |\n"
    "| `lacks_slot`, `journal_max_bytes`, `max_source_wal_bytes`, `disk_bytes`, `disk_free_bytes` | Of a publication: what its [alerts](monitoring.md) go by |\n"
    "| `journal_unread_bytes` | Of a publication: the journal's segments that a subscriber still needs |\n"
    "| `wal_is_measured` | Of a publication: unless it is true, `retained_wal_bytes` is from an earlier connection, or 0 |\n"
    "| `readers` | Of a publication: the `name` of each subscription for which it keeps changes; `PEER/SUBSCRIPTION` for one in another agent. `applied_through` and `applied_lsn` are the commit time and the LSN up to which it has read, once it has said so, and `backlog_bytes` is the part of the journal after that |\n"
    "| `offer` | Of a publication with `offer_to`: `url`, `connected` and `error`; else null |\n"
    "| `partitions` | Of a subscription that reads a topic: those that this agent works on |\n"
    "| `peer` | Of a subscription whose publisher dials in; else null |\n"
    "| `from`, `target`, `lag_seconds`, `lag_allowance_seconds`, `complete_through`, `skipped`, `progress` | Of a subscription. All "
    "that the source committed before `complete_through` is on the target. [Lag](monitoring.md#lag) grows while that stands still. |\n"
    "| `tables_blocked` | Of a subscription: how many tables are [blocked](healing.md#block-one-table-not-all) while the others go on |\n"
    "| `state`, `complete_through`, `error` | Of a subscription's table: its own. Its state is `copying`, `reconciling`, `catching_up` (it applies the changes that it has missed meanwhile), `streaming` or `blocked`. While the subscription is not at work, a table that is not blocked has the subscription's state, and its error if that names the table |\n"
    "| `awaits_proof` | Of a subscription's table: it may have changed without an event, and has yet to be [compared](healing.md#proofs). A publication's table that pays so has `insert_only` |\n"
    "| `into`, `newest_event_time`, `late_rows` | Of a subscription's table: its name on the target and, if it has a `time`, the newest one seen and how many rows came after a newer one |\n";

static const char example[] = "\n## Configuration\n\n"
                              "The file is YAML. Only `source`, `from` and `target` are required.\n\n"
                              "```yaml\n"
                              "state: /var/lib/runnel\n\n"
                              "publications:\n"
                              "  plant:\n"
                              "    source: postgresql://runnel:${PLANT_PASSWORD}@db1,db2/plant\n"
                              "    tables:\n"
                              "      - public.devices\n"
                              "      - sales.*\n"
                              "      - name: public.readings\n"
                              "        time: ts\n"
                              "        primary_tags: [device_id]\n"
                              "        where: temp > -5\n"
                              "    journal:\n"
                              "      retain: 12h\n\n"
                              "subscriptions:\n"
                              "  archive:\n"
                              "    from: plant\n"
                              "    target: postgresql://${ARCHIVE_HOST:-cloud}/archive\n"
                              "    overrides:\n"
                              "      - {name: public.readings, into: archive.readings, dedup: merge}\n"
                              "```\n";

static const char precedence[] =
    "\nWhere several entries match a table, each key comes from the last entry that names the table exactly and "
    "sets that\nkey, or else from the last pattern that does.\n";

static const char values[] =
    "\n### Values\n\n"
    "| Kind | How to write it |\n|---|---|\n"
    "| URL | `postgresql://user:password@host:5432/database`, or `keyword=value` pairs. Passwords also come "
    "from `PGPASSWORD` and `~/.pgpass`. They are never logged or stored, and one in a flag is overwritten in "
    "the process list as soon as it is read. |\n"
    "| NAME | Letters, digits, `_` and `-`, not starting with `-` |\n"
    "| FEED | A publication's NAME in the same file; `https://host:7433/NAME` for one in [another agent](sidecar.md); `peer://PEER/NAME` or `peer://*/NAME` for those that [dial in](fleet.md); `kafka://broker:9092/TOPIC` for [a topic](kafka.md) |\n"
    "| DIR, FILE | A relative path starts at the file's own folder. Certificates and keys are PEM. |\n"
    "| TOKEN | One word of ASCII characters. Make it with `openssl rand -hex 32`. |\n"
    "| PATTERN | `schema.table` as in SQL: folded to lower case unless in double quotes, and in `public` if no "
    "schema is given. `*` matches any run of characters. In YAML, put single quotes around one that has double "
    "quotes or starts with `*`: `'\"Sales\".*'`. |\n"
    "| TABLE | A PATTERN without `*` |\n"
    "| COLUMN | As in SQL: folded to lower case unless in double quotes. In YAML, put single quotes around those: "
    "`'\"Temp\"'`. |\n"
    "| OPERATION | `insert`, `update`, `delete` or `truncate` |\n"
    "| SQL | What would follow `WHERE`. Runnel refuses what it cannot evaluate exactly as PostgreSQL does. |\n"
    "| DURATION | `500ms`, `2s`, `1.5h`, `1h30m`, `7d`, or `0` |\n"
    "| SIZE | `512MB`, `1.5GB`, `2TB`, in powers of 1024 |\n"
    "| RATE | `200kB/s`, `1.5MB/s`: bytes, not bits |\n"
    "| true, false | Also `yes`, `no`, `on` and `off`. As a flag with no value: true. |\n\n"
    "In any value, `${VAR}` stands for an environment variable, which must be set. `${VAR:-default}` allows "
    "it to be\nunset or empty. `${file:PATH}` stands for the text of a file, so that any secret can be kept in one. Write `$${` for a literal `${`. Anchors, aliases and `<<` work.\n\n"
    "[Limits](limits.md#sizes-counts-and-times) says how large the file may be, and how long a name or a token.\n";

static const char folder[] =
    "\n## The state folder\n\n"
    "It is private to its owner (mode 0700), and one agent uses it at a time. Each task's part is bound to its "
    "source or\ntarget, and refuses another.\n\n"
    "| Entry | Holds |\n|---|---|\n"
    "| `lock` | The pid of the agent, which holds a lock on this file |\n"
    "| `control.sock` | The socket that commands use |\n"
    "| `admin.json` | The [status page](status-page.md)'s token |\n"
    "| `audit.log` | A JSON line with time and user for each drop, skip, accepted question, repair and step of a cutover |\n"
    "| `alerts.json` | The alerts that are firing, and those that the webhook has yet to take |\n"
    "| `cutovers/NAME.json` | Which way changes flow after a [cutover](cutover.md) |\n"
    "| `publications/NAME/` | The journal, the source that it belongs to, and the last status |\n"
    "| `subscriptions/NAME/` | The target that it belongs to, and the last status. A fleet's are `NAME@PEER`. |\n";

/* A bar would end the cell. */
static void print_code_cell(const char *text)
{
    printf("| `");
    for (; *text != '\0'; text++)
        printf("%s%c", *text == '|' ? "\\" : "", *text);
    printf("` ");
}

static void print_flag(const struct flag_row *flag)
{
    print_code_cell(help_spell_flag(flag).text);
    printf("| %s |\n", flag->help);
}

static void print_own_flag(const struct flag_row *flag)
{
    bool is_common = flag == &flag_rows[FLAG_CONFIG] || flag == &flag_rows[FLAG_STATE] ||
                     flag == &flag_rows[FLAG_VERBOSE] || flag == &flag_rows[FLAG_HELP];
    if (!is_common)
        print_flag(flag);
}

static void print_command(const struct command *command)
{
    struct syntax own = command->syntax;
    printf("\n### %s\n\n```\nrunnel %s %s\n```\n\n%s. %s\n", command->name, command->name, command->usage,
           command->summary, command->description);
    if (own.settings == SETTINGS_ALL) {
        puts("\nIt also takes each [key](#publicationsname) that has a flag.");
        own.settings = SETTINGS_NONE;
    }
    if ((own.flags & ~TAKES(FLAG_CONFIG)) == 0)
        return;
    puts("\n| Flag | Meaning |\n|---|---|");
    help_each_flag(&own, print_own_flag);
}

static void print_option(const struct option *option)
{
    struct buffer text = {0};
    print_code_cell(option->key);
    if (option->flag != NULL)
        printf("| `--%s` ", option->flag);
    else
        printf("| ");
    option_add_placeholder(&text, option);
    print_code_cell(buffer_text(&text));
    buffer_reset(&text);
    option_add_range(&text, option);
    if (text.size > 0)
        printf("%s ", buffer_text(&text));
    if (option_is_list(option))
        printf("list ");
    if (option->preset != NULL)
        print_code_cell(option->preset);
    else
        printf("| %s ", option_is_required(option) ? "required" : option->unset);
    printf("| %s |\n", option->help);
    buffer_free(&text);
}

static void print_scope(enum option_scope scope, const char *heading)
{
    printf("\n### %s\n\n| Key | Flag | Value | Default | Meaning |\n|---|---|---|---|---|\n", heading);
    for (const struct option *option = options; option->key != NULL; option++)
        if (option->scope == scope)
            print_option(option);
}

void help_print_reference(void)
{
    printf("%s\nEvery command but `demo` takes these, except that `sync` and `help` take no file:\n\n"
           "| Flag | Meaning |\n|---|---|\n",
           introduction);
    help_each_flag(&(struct syntax){.flags = TAKES(FLAG_CONFIG)}, print_flag);
    for (const struct command *command = commands; command->name != NULL; command++)
        print_command(command);
    puts("\n## Exit status\n\n| Status | Meaning |\n|---|---|");
    for (size_t status = 0; status < COUNT_OF(exit_meanings); status++)
        printf("| %zu | %s |\n", status, exit_meanings[status]);
    printf(behaviour, BACKOFF_LONGEST_MS / 1000);
    printf("%s", example);
    print_scope(SCOPE_FILE, "Top level");
    print_scope(SCOPE_PEER, "peers.NAME");
    print_scope(SCOPE_PUBLICATION, "publications.NAME");
    print_scope(SCOPE_TABLE, "An entry of tables");
    printf("%s", precedence);
    print_scope(SCOPE_SUBSCRIPTION, "subscriptions.NAME");
    print_scope(SCOPE_OVERRIDE, "An entry of overrides");
    printf("%s", values);
    printf("%s", folder);
}

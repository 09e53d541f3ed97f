/* The rows behind commands.h. After a change, run: build/runnel help reference > docs/reference.md */
#include "agent/commands/commands.h"

const char *const exit_meanings[] = {
    [EXIT_DONE] = "Done",
    [EXIT_FAILED] =
        "Failed; also `--once` that was interrupted, or met a paused or blocked task, or a blocked table",
    [EXIT_USAGE] = "Bad usage or configuration",
    [EXIT_ANSWER_NO] =
        "The answer is no: `verify` or `demo` found differences, `wait` timed out, `query` or `trace` met a gap, or `check`, `cutover`, `rollback` or `promote` found problems",
};

/* clang-format off */
const struct command commands[] = {
    {"sync", "--source URL --target URL [--table PATTERN]... [--once]",
     "Copy a database to another one, and keep it current",
     "Runs one publication and one subscription. A first start checks both servers before it creates "
     "anything. The same command again goes on where it stopped.",
     {.flags = TAKES(FLAG_NAME) | TAKES(FLAG_ONCE), .settings = SETTINGS_ALL}, command_sync},

    {"run", "-c FILE [--once]",
     "Run the publications and subscriptions of a file",
     "A task whose server is out of reach keeps retrying, and one that needs a person blocks while the others "
     "go on. SIGHUP reloads the file.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_ONCE)}, command_run},

    {"check", "(-c FILE | --source URL --target URL) [--sql [--side source|target]]",
     "List every problem with its fix; change nothing",
     "Exits with 3 if there is a problem. A warning is not one.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_NAME) | TAKES(FLAG_SQL) | TAKES(FLAG_SIDE), .settings = SETTINGS_ALL},
     command_check},

    {"status", "[NAME] [--json] [--watch] [--web]",
     "Show how the tasks stand",
     "While no agent runs, it shows what was saved last. --web needs a running agent; one without "
     "`listen` then opens a port for the page, on loopback.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_JSON) | TAKES(FLAG_WATCH) | TAKES(FLAG_WEB),
      .operands = {"NAME"}}, command_status},

    {"wait", "NAME [--committed-through TIME] [--timeout 60s]",
     "Wait until the target has caught up",
     "Returns when all that the source committed before the time is on the target. A publication's name "
     "stands for all of its subscriptions. Exits with 3 on the timeout, and with 1 if a task or a table is blocked.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_THROUGH) | TAKES(FLAG_TIMEOUT), .operands = {"NAME"},
      .required_operands = 1}, command_wait},

    {"verify", "NAME [--table PATTERN]... [--repair] [--json]",
     "Compare source and target, row by row",
     "Compares both as of one commit, so writes under way are no differences. Exits with 3 if differences "
     "remain. A repair is recorded in audit.log.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_TABLE) | TAKES(FLAG_REPAIR) | TAKES(FLAG_ACCEPT) | TAKES(FLAG_JSON) |
               TAKES(FLAG_DRY_RUN), .operands = {"NAME"}, .required_operands = 1}, command_verify},

    {"backfill", "NAME TABLE [--from TIME] [--to TIME] [--json]",
     "Copy a table's history, or a range of it",
     "Writes the rows that the target lacks, applies the dedup rule to those that differ, and deletes nothing. "
     "TABLE is the name on the source, and needs a time for --from and --to. Once begun, a backfill goes on "
     "without the command, also after a restart. The same command again waits for it. A subscription that writes "
     "to Kafka sends the tables again, whole, and TABLE may be a pattern.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_FROM) | TAKES(FLAG_TO) | TAKES(FLAG_JSON),
      .operands = {"NAME", "TABLE"}, .required_operands = 2}, command_backfill},

    {"cutover", "NAME [--yes] [--keep-rollback] [--dry-run]",
     "Stop writes on the source, and hand over to the target",
     "Checks first, and exits with 3 and the list if anything is amiss; --dry-run stops there. Then it fences the "
     "source, drains it and sets the sequences. If that takes longer than --timeout, it lifts the fence. The agent "
     "must be running. The same command again goes on with one that was interrupted. It is recorded in audit.log.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_YES) | TAKES(FLAG_KEEP_ROLLBACK) | TAKES(FLAG_DRY_RUN) |
               TAKES(FLAG_TIMEOUT) | TAKES(FLAG_JSON), .operands = {"NAME"}, .required_operands = 1}, command_cutover},

    {"rollback", "NAME [--yes] [--dry-run]",
     "Return to the old database, with every write made since",
     "A cutover the other way, after one with --keep-rollback. Changes then flow to the new database again. It also "
     "undoes a cutover that was interrupted, whether or not the agent runs.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_YES) | TAKES(FLAG_DRY_RUN) | TAKES(FLAG_TIMEOUT) | TAKES(FLAG_JSON),
      .operands = {"NAME"}, .required_operands = 1}, command_rollback},

    {"promote", "NAME [--yes] [--dry-run] [--allow-gaps]",
     "Make the target ready for writes, when the source is gone for good",
     "Waits until the journal is applied, sets the sequences, and says through what time the target is complete. The "
     "target then takes nothing more from that source unless you agree. Exits with 3 if the source still answers, or "
     "the journal has changes that cannot be applied. Without an agent, as when its machine is gone too, give --target "
     "or the file. It is recorded in audit.log.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_YES) | TAKES(FLAG_DRY_RUN) | TAKES(FLAG_ALLOW_GAPS) | TAKES(FLAG_TIMEOUT) |
               TAKES(FLAG_JSON), .settings = SETTINGS_LOGIN, .operands = {"NAME"}, .required_operands = 1}, command_promote},

    {"query", "SQL [--explain] [--follow] [--format table|json|csv]",
     "Ask the journal, the source or the target, in SQL",
     "Takes one SELECT, as in SELECT * FROM journal.\"public.orders\" WHERE id = 4471. It works whether or not the "
     "agent runs, and changes nothing. Exits with 2 if the query is wrong or too dear, and with 3 if the answer "
     "is not complete.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_ON) | TAKES(FLAG_EXPLAIN) | TAKES(FLAG_FOLLOW) | TAKES(FLAG_FORMAT) |
               TAKES(FLAG_RAW) | TAKES(FLAG_ALLOW_GAPS) | TAKES(FLAG_MAX_COST) | TAKES(FLAG_TIMEOUT),
      .operands = {"SQL"}, .required_operands = 1}, command_query},

    {"trace", "NAME TABLE COLUMN=VALUE... [--json]",
     "Tell what became of one row",
     "Prints its retained changes, and the fate of each in every subscription of this agent that writes to PostgreSQL.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_JSON), .operands = {"NAME", "TABLE"}, .required_operands = 2,
      .takes_more = true}, command_trace},

    {"pause", "NAME",
     "Stop a task until it is resumed",
     "Returns once the task has stopped. A pause outlasts a restart. While a publication is paused, its "
     "source keeps all new WAL.",
     {.flags = TAKES(FLAG_CONFIG), .operands = {"NAME"}, .required_operands = 1}, command_pause},

    {"resume", "NAME [--accept ID | --new-source]",
     "Let a paused or blocked task go on",
     "A blocked task tries again, and so do its blocked tables. If it asked a question, --accept or --new-source answers it, and that is "
     "recorded in audit.log.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_ACCEPT) | TAKES(FLAG_NEW_SOURCE) | TAKES(FLAG_DRY_RUN),
      .operands = {"NAME"}, .required_operands = 1}, command_resume},

    {"skip", "NAME ID",
     "Set aside the change that blocks a subscription or a table",
     "ID is that of the error, as the status shows it. The skip is recorded in audit.log.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_DRY_RUN), .operands = {"NAME", "ID"}, .required_operands = 2},
     command_skip},

    {"drop", "NAME[/PEER] [--yes]",
     "Remove a task with its slot and journal; the tables stay",
     "Works whether or not the agent runs, and is recorded in audit.log. The state folder keeps no passwords: "
     "if a stopped task needs them, give its URLs or its file. A task that stays in the file starts afresh on "
     "the next reload. PUBLICATION/PEER has the journal keep nothing more for that peer, and PUBLICATION/PEER/SUBSCRIPTION for one of its subscriptions.",
     {.flags = TAKES(FLAG_CONFIG) | TAKES(FLAG_YES) | TAKES(FLAG_DRY_RUN), .settings = SETTINGS_LOGIN,
      .operands = {"NAME"}, .required_operands = 1}, command_drop},

    {"peer", "add NAME -c FILE",
     "Enrol a box in a fleet",
     "Makes a token in NAME.token beside the file, adds the peer to the file, has a running agent reload it, and prints "
     "the box's configuration. The peer may offer what the file's fleets read, and read the publications that have a "
     "`peer_column`.",
     {.flags = TAKES(FLAG_CONFIG), .operands = {"add", "PEER"}, .required_operands = 2}, command_peer},

    {"demo", "[--duration DURATION] [--postgres DIR]",
     "Watch Runnel at work on two throw-away servers",
     "Writes live sensor data to one, shows it arriving on the other, kills and restarts the agent, compares "
     "both sides and cleans up. It touches no other server. Exits with 3 if the sides differ.",
     {.flags = TAKES(FLAG_DURATION) | TAKES(FLAG_POSTGRES), .is_standalone = true}, command_demo},

    {"help", "[COMMAND | reference | man | bash | zsh | fish]",
     "Describe a command, or print the whole reference",
     "The reference also lists the keys of the configuration file. `man` prints the man page, and the name of "
     "a shell its completion script.",
     {.operands = {"COMMAND"}}, command_help},

    {.name = NULL},
};
/* clang-format on */

// The lists of publications, subscriptions and peers. A row opens to its details.
import { byId, el, facts, show } from "./dom.js";
import { ago, bytes, count, counted, duration, rate, time } from "./format.js";
import { needsPerson, problemCards, problemsOf } from "./problems.js";

const URGENCY = [...byId("state").options].map((option) => option.value).filter(Boolean);
const LISTED_ROWS = 25;
const LISTED_TABLES = 100;
const RATE_OVER_MS = 5000;

const opened = new Set(); // the keys of rows, and the titles of lists that are shown whole
let recent = []; // [{now, tasks: Map by key}], over the last RATE_OVER_MS

const keyOf = (task) => `${task.kind} ${task.name}`;
const urgencyOf = ({ state }) => URGENCY.indexOf(state === "catching_up" ? "reconciling" : state); // only a table catches up
const byUrgency = (a, b) => urgencyOf(a) - urgencyOf(b);
const isIn = (task, state) => (state === "blocked" ? needsPerson(task) : task.state === state);
const byName = new Intl.Collator("en", { numeric: true }).compare;
const badge = (state, text = state) => el("span.state", { "data-state": state }, text);
const now = () => recent.at(-1).now;

function rateOf(task, read) {
  const first = recent.find(({ tasks }) => read(tasks.get(keyOf(task))) != null);
  if (!first || first.now >= now()) return null;
  return (Math.max(read(task) - read(first.tasks.get(keyOf(task))), 0) * 1000) / (now() - first.now);
}

const THROUGHPUT = ["Changes", (task) => rate(rateOf(task, (one) => one?.changes))];
const PUBLISHING = [
  THROUGHPUT,
  ["Journal", (task) => bytes(task.journal_bytes)],
  ["WAL held", (task) => bytes(task.wal_is_measured ? task.retained_wal_bytes : null)],
];
const SUBSCRIBING = [
  THROUGHPUT,
  ["Lag", (task) => duration(task.lag_seconds)],
  ["Complete through", (task) => ago(task.complete_through, now())],
];

function progressOf(task) {
  const { activity, bytes_done: done, bytes_total: estimate, rows } = task.progress;
  const total = Math.max(estimate, done, 1);
  const speed = rateOf(task, (one) => one?.progress?.bytes_done);
  const figures = [`${activity}: ${Math.floor((100 * done) / total)}% of ${bytes(total)}`, counted(rows, "row")];
  if (speed > 0) figures.push(`${bytes(speed)}/s`, `${duration(Math.ceil((total - done) / speed))} left`);
  return el("span.aside.progress", el("progress", { value: done, max: total, "aria-label": activity }),
    el("span", figures.join(", ")));
}

function grid(headings, rows) {
  return el("div.scroll", el("table",
    el("thead", el("tr", headings.map((heading) => el("th", heading)))),
    el("tbody", rows.map((row) => el("tr", row.map((value) => el("td", value)))))));
}

function tablesOf(task) {
  const all = task.tables ?? [];
  const listed = [...all].sort((a, b) => !a.error - !b.error || !a.doubt - !b.doubt || byUrgency(a, b)).slice(0, LISTED_TABLES);
  return all.length > 0 && [
    task.kind === "publication"
      ? facts([["Tables", listed.map((table) => table.name).join(", ")]])
      : grid(["Table", "State", "Rows copied", "Newest event", "Late rows", "Complete through", "In doubt", "Error"],
        listed.map((table) => [
          table.into && table.into !== table.name ? `${table.name} → ${table.into}` : table.name,
          badge(table.state), count(table.rows_copied), time(table.newest_event_time), count(table.late_rows),
          ago(table.complete_through, now()), table.doubt, table.error?.id,
        ])),
    listed.length < all.length && el("p.muted", `${count(all.length - listed.length)} more are in "runnel status --json".`),
  ];
}

function detailsOf(task) {
  const ifAny = (n) => n > 0 && count(n);
  return el("div.details",
    problemCards(problemsOf(task)),
    facts([
      ["Source", task.source],
      ["Slot", task.slot],
      ["Gear", task.gear],
      ["Offered to", task.offer && `${task.offer.url}, ${task.offer.connected ? "connected" : "not connected"}`],
      ["From", task.from],
      ["Target", task.target],
      ["Partitions", task.partitions?.join(", ")],
      ["Complete through", time(task.complete_through)],
      ["Changes", count(task.changes)],
      ["Skipped", ifAny(task.skipped)],
      ["Conflicts", ifAny(task.conflicts)],
      ["Reconciles", ifAny(task.reconciles)],
      ["Reconnects", ifAny(task.reconnects)],
      ["Created", task.created_at && `${time(task.created_at)} by ${task.created_by}`],
      ["Last start", time(task.last_start)],
      ["Last stop", time(task.last_stop)],
      ["Last failure", task.last_failure && `${time(task.last_failure.time)}: ${task.last_failure.reason}`],
    ]),
    tablesOf(task),
    task.readers?.length > 0 &&
      grid(["Reader", "Has read through"], task.readers.map((reader) => [reader.name, ago(reader.applied_through, now())])));
}

function rowOf(task, columns) {
  const isOpen = opened.has(keyOf(task));
  const remark = task.error?.message ?? [
    task.tables_blocked > 0 && counted(task.tables_blocked, "blocked table"),
    task.waiting_for && `waiting for ${task.waiting_for}`,
  ].filter(Boolean).join("; ");
  return el("div.task", { "data-key": keyOf(task) },
    el("button.row", { "data-opens": keyOf(task), "aria-expanded": isOpen },
      el("span.name", task.name),
      badge(task.state),
      columns.map(([label, value]) => el("span.figure", { "data-label": label }, value(task))),
      task.progress && progressOf(task),
      remark && el("span.aside.remark", remark)),
    isOpen && detailsOf(task));
}

function listOf(title, tasks, columns) {
  const isWhole = opened.has(title);
  tasks.sort((a, b) => needsPerson(b) - needsPerson(a) || byUrgency(a, b) || byName(a.name, b.name));
  return tasks.length > 0 && el("section.card.list", { id: title.toLowerCase() },
    el("div.row.head", el("h2", title, el("span", count(tasks.length))), el("span", "State"),
      columns.map(([label]) => el("span.figure", label))),
    tasks.slice(0, isWhole ? undefined : LISTED_ROWS).map((task) => rowOf(task, columns)),
    tasks.length > LISTED_ROWS &&
      el("button.more", { "data-opens": title }, isWhole ? "Show fewer" : `Show all ${count(tasks.length)}`));
}

function draw() {
  const word = byId("find").value.trim().toLowerCase();
  const state = byId("state").value;
  const found = [...recent.at(-1).tasks.values()]
    .filter((task) => task.name.toLowerCase().includes(word) && (!state || isIn(task, state)));
  show(byId("tasks"),
    listOf("Publications", found.filter((task) => task.kind === "publication"), PUBLISHING),
    listOf("Subscriptions", found.filter((task) => task.kind === "subscription" && !task.peer), SUBSCRIBING),
    listOf("Peers", found.filter((task) => task.peer), SUBSCRIBING),
    found.length === 0 && el("p.muted", word || state ? "No task matches." : "The agent has no tasks."));
}

export function showTasks(tasks, agentNow) {
  recent = recent.filter((moment) => agentNow - moment.now <= RATE_OVER_MS);
  recent.push({ now: agentNow, tasks: new Map(tasks.map((task) => [keyOf(task), task])) });
  draw();
  show(byId("tally"), URGENCY.map((state) => {
    const n = tasks.filter((task) => isIn(task, state)).length;
    return n > 0 && badge(state, `${count(n)} ${state}`);
  }));
}

byId("find").addEventListener("input", draw);
byId("state").addEventListener("change", draw);
byId("tasks").addEventListener("click", (event) => {
  const key = event.target.closest("[data-opens]")?.dataset.opens;
  if (key === undefined) return;
  if (!opened.delete(key)) opened.add(key);
  draw();
});

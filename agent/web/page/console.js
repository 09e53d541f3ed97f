// The console. A query runs only after its plan was shown, and any edit takes the plan away.
import { ask, problemOf } from "./agent.js";
import { byId, el, facts, show } from "./dom.js";
import { count, counted } from "./format.js";
import { problemCard } from "./problems.js";

const MAX_ROWS = 1000;
const MAX_TAIL_ROWS = 200;
const MAX_CHARACTERS = 1000;
const WRAP_OVER = 80;
const MAX_NOTES = 10;

let running = null; // the AbortController of the request under way
let isPlanned = false;

function setButtons() {
  byId("explain").disabled = running !== null;
  byId("run").disabled = running !== null || !isPlanned;
  byId("stop").hidden = running === null;
}

function showPlan(plan) {
  const cost = `${plan.may_end_early ? "at most " : ""}${counted(plan.cost, "row")}`;
  show(byId("plan"), el("section.card", el("h2", "Plan"), facts([
    ["Backend", plan.reason ? `${plan.backend}, because ${plan.reason}` : plan.backend],
    ["Tables", plan.tables?.join(", ")],
    ...(plan.terms ?? []).map((term) => [term.kind, el("code", term.sql)]),
    ["Reads", plan.reads],
    ["Cost", `${cost}; the ceiling is ${count(plan.max_cost)}`],
  ])));
}

// Returns "done", "stopped" or "failed".
async function send(explain, take) {
  const { signal } = (running = new AbortController());
  const body = { sql: byId("sql").value, on: byId("on").value || null, follow: byId("follow").checked, explain };
  show(byId("refusal"));
  setButtons();
  try {
    await ask("query", { body, signal, take: (part) => (part.plan ? showPlan(part.plan) : take?.(part)) });
    return "done";
  } catch (error) {
    if (signal.aborted) return "stopped";
    show(byId("refusal"), problemCard("The query was not answered", { ...problemOf(error), id: null }));
    return "failed";
  } finally {
    running = null;
    setButtons();
  }
}

function cellOf(value, column) {
  if (typeof value !== "string") return el("td.absent", value === null ? "NULL" : "(unchanged)");
  const more = value.length - MAX_CHARACTERS;
  const kind = value.length > WRAP_OVER ? "long" : column.kind;
  return el(`td.${kind}`, value.slice(0, MAX_CHARACTERS),
    more > 0 && el("span.absent", ` … and ${counted(more, "more character")}`));
}

class Result {
  columns = [];
  seen = 0;
  hasGaps = false;

  constructor(isTail) {
    this.isTail = isTail;
    for (const id of ["columns", "rows", "notes"]) show(byId(id));
    show(byId("outcome"), "starting");
    byId("result").hidden = false;
  }

  take({ columns, rows, note, gap }) {
    if (columns) {
      this.columns = columns;
      show(byId("columns"), el("tr", columns.map(({ name, kind }) => el(kind === "number" ? "th.number" : "th", name))));
    }
    if (note) this.note(note);
    if (gap) this.note([`Not complete: ${gap.message}.`, gap.fix].filter(Boolean).join(" "));
    this.hasGaps ||= Boolean(gap);
    if (rows) this.add(rows);
    this.report(this.isTail ? "tailing, newest first" : "running");
  }

  add(rows) {
    const body = byId("rows");
    const kept = this.isTail ? rows.slice(-MAX_TAIL_ROWS).reverse() : rows.slice(0, MAX_ROWS - this.seen);
    const lines = kept.map((row) => el("tr", row.map((value, i) => cellOf(value, this.columns[i]))));
    this.seen += this.isTail ? rows.length : kept.length;
    if (this.isTail) {
      body.prepend(...lines);
      while (body.rows.length > MAX_TAIL_ROWS) body.lastChild.remove();
      return;
    }
    body.append(...lines);
    if (kept.length < rows.length) {
      this.note(`There are more than these ${count(MAX_ROWS)} rows. Narrow the query, or use "runnel query".`);
      running.abort();
    }
  }

  note(text) {
    const notes = byId("notes");
    notes.append(el("p.note", text));
    if (notes.children.length > MAX_NOTES) notes.firstChild.remove();
  }

  report(state) {
    const held = this.isTail && this.seen > MAX_TAIL_ROWS ? `, of which the last ${MAX_TAIL_ROWS} are shown` : "";
    const gaps = this.hasGaps ? "; the answer is not complete" : "";
    show(byId("outcome"), `${state}: ${counted(this.seen, "row")}${held}${gaps}`);
  }
}

function forgetPlan() {
  running?.abort();
  isPlanned = false;
  show(byId("plan"));
  setButtons();
}

async function explain(event) {
  event.preventDefault();
  forgetPlan();
  byId("result").hidden = true;
  isPlanned = (await send(true)) === "done";
  setButtons();
}

async function run() {
  const result = new Result(byId("follow").checked);
  result.report(await send(false, (part) => result.take(part)));
}

export function offerTasks(tasks) {
  const names = [...new Set(tasks.flatMap((task) => [task.name.split("/")[0], task.name]))];
  const chosen = byId("on").value;
  show(byId("on"), names.map((name) => el("option", { value: name }, name)));
  if (names.includes(chosen)) byId("on").value = chosen;
  else forgetPlan();
}

export function clearConsole() {
  forgetPlan();
  for (const id of ["refusal", "columns", "rows", "notes"]) show(byId(id));
  byId("result").hidden = true;
}

byId("query").addEventListener("submit", explain);
byId("query").addEventListener("input", forgetPlan);
byId("run").addEventListener("click", run);
byId("stop").addEventListener("click", () => running?.abort());
byId("sql").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId(isPlanned ? "run" : "explain").click();
});
addEventListener("pagehide", () => running?.abort());

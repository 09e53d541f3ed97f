// Errors, with their fixes.
import { byId, el, facts, show } from "./dom.js";
import { count } from "./format.js";

const LISTED = 5;

export function problemCard(heading, problem, tone = "bad") {
  return el(`div.problem.${tone}`,
    el("h3", heading, problem.id && el("span.id", problem.id)),
    el("p", problem.message),
    facts([
      ["Detail", problem.detail],
      ["Table", problem.table],
      ["Key", problem.key],
      ["SQLSTATE", problem.sqlstate],
      ["Fix", problem.fix && el("strong.fix", problem.fix)],
    ]));
}

export const needsPerson = (task) => task.state === "blocked" || task.tables_blocked > 0;

// Tables that are held together have the same error.
function tableProblemsOf(task, label) {
  const byError = new Map();
  for (const { name, error } of task.tables_blocked > 0 ? task.tables : []) {
    if (!error || error.id === task.error?.id) continue;
    if (!byError.has(error.id)) byError.set(error.id, { names: [], error });
    byError.get(error.id).names.push(name);
  }
  return [...byError.values()].map(({ names, error }) => ({
    heading: names.length === 1 ? `${names[0]} of ${label} is blocked` : `${count(names.length)} tables of ${label} are blocked`,
    problem: error,
    tone: "bad",
  }));
}

// [{heading, problem, tone}]
export function problemsOf(task) {
  const label = `${task.kind} ${task.name}`;
  return [
    { heading: `${label} is ${task.state}`, problem: task.error, tone: task.state === "blocked" ? "bad" : "warn" },
    ...tableProblemsOf(task, label),
    { heading: `${label} cannot reach ${task.offer?.url}`, problem: task.offer?.error, tone: "warn" },
    ...(task.warnings ?? []).map((problem) => ({ heading: `${label} has a warning`, problem, tone: "warn" })),
  ].filter(({ problem }) => problem);
}

export const problemCards = (problems) =>
  problems.map(({ heading, problem, tone }) => problemCard(heading, problem, tone));

// What needs a person comes first. A peer that is away is no news in a fleet, and has its row.
export function showProblems(tasks, reloadError) {
  const all = tasks.filter((task) => !task.peer || needsPerson(task)).flatMap(problemsOf);
  if (reloadError) all.unshift({ heading: "The last reload failed", problem: reloadError, tone: "bad" });
  all.sort((a, b) => (b.tone === "bad") - (a.tone === "bad"));
  show(byId("problems"),
    problemCards(all.slice(0, LISTED)),
    all.length > LISTED && el("p.muted", `And ${count(all.length - LISTED)} more. Open a task below to see its own.`));
}

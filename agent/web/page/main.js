// Takes the token, switches the views, and asks for the status while the page is in sight.
import { ask, forgetToken, hasToken, problemOf, setToken } from "./agent.js";
import { showCharts } from "./charts.js";
import { clearConsole, offerTasks } from "./console.js";
import { byId, show } from "./dom.js";
import { showPeers } from "./peers.js";
import { needsPerson, problemCard, showProblems } from "./problems.js";
import { showTasks } from "./tasks.js";

const REFRESH_MS = 1000;
const VIEWS = ["status", "console"];

let view = "status";
let isAdmitted = false;

function layOut() {
  byId("login").hidden = hasToken();
  byId("tabs").hidden = byId("tally").hidden = !isAdmitted;
  for (const name of VIEWS) {
    byId(name).hidden = !isAdmitted || name !== view;
    byId(`show-${name}`).setAttribute("aria-pressed", name === view);
  }
}

function showAll(status, history) {
  const tasks = [
    ...status.publications.map((task) => ({ ...task, kind: "publication" })),
    ...status.subscriptions.map((task) => ({ ...task, kind: "subscription" })),
  ];
  const blocked = tasks.filter(needsPerson).length;
  document.title = blocked > 0 ? `${blocked} blocked · Runnel` : "Runnel";
  showProblems(tasks, status.reload_error);
  showCharts(history.points, status);
  showTasks(tasks, Date.parse(history.now));
  showPeers(status, Date.parse(history.now));
  offerTasks(tasks);
}

async function refresh() {
  let outage = null;
  try {
    showAll(await ask("status"), await ask("history"));
    isAdmitted = true;
  } catch (error) {
    if (error.status === 401) {
      forgetToken();
      clearConsole();
      isAdmitted = false;
      byId("login-refused").hidden = false;
    } else {
      outage = problemCard("This page is out of date, and keeps trying", problemOf(error));
    }
  }
  show(byId("outage"), outage);
  document.body.classList.toggle("stale", outage !== null);
  layOut();
}

async function keepFresh() {
  if (hasToken() && !document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

// The token leaves the address bar, where it could be seen or copied along with a link.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) setToken(given.get("token"));
  if (given.has("find")) byId("find").value = given.get("find");
  history.replaceState(null, "", location.pathname);
  layOut();
}

for (const name of VIEWS) {
  byId(`show-${name}`).addEventListener("click", () => {
    view = name;
    layOut();
  });
}
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const pasted = byId("token").value.trim();
  setToken(pasted.match(/token=([^&]*)/)?.[1] ?? pasted);
  event.target.reset();
  layOut();
});
addEventListener("hashchange", readAddress);
readAddress();
keepFresh();

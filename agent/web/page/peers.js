// What each peer last said of itself, and when the agent's certificates expire.
import { byId, el, show } from "./dom.js";
import { ago, bytes, time } from "./format.js";

function card(title, headings, rows) {
  return rows.length > 0 && el("section.card", el("h2", title), el("div.scroll", el("table",
    el("thead", el("tr", headings.map((heading) => el("th", heading)))),
    el("tbody", rows.map((row) => el("tr", row.map((cell) => el("td", cell))))),
  )));
}

export function showPeers({ peers, certificates }, now) {
  const wanted = byId("find").value.trim().toLowerCase().split("/").pop(); // a task is FLEET/PEER
  show(byId("network"),
    card("Peers", ["Name", "Version", "Last contact", "Backlog", "Certificate expires"],
      peers.filter((peer) => peer.name.toLowerCase().includes(wanted)).map((peer) => [
        peer.name, peer.version, ago(peer.last_contact, now), bytes(peer.backlog_bytes), time(peer.certificate_expires),
      ])),
    card("Certificates", ["Key", "File", "Expires"],
      certificates.map(({ name, file, expires }) => [name, file, time(expires)])),
  );
}

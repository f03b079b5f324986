import { chart } from "./chart.js";
import { listMarks, showDecisions, showDevices, showEvents } from "./devices.js";
import { brief, byId, bytes, element, fillTable, fillTotals, whole } from "./dom.js";
import { showResults, showWindows } from "./windows.js";

const refreshMs = 1000;
const rateOverMs = 5000;
let recent = [];
let charted = "";
let done = false;

async function get(path) {
  // A relative address would keep any credentials in the page's own, which fetch refuses.
  const answer = await fetch(location.origin + location.pathname.replace(/[^/]*$/, "") + path);
  if (!answer.ok) throw new Error((await answer.text()).trim());
  return answer.json();
}

const percent = (part, all) => `${Math.min(100, (100 * part) / all)}%`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const place = (p) => `${p.topic}/${p.partition}`;

// withRates adds each partition's records and bytes a second, over the last few seconds.
function withRates(now) {
  const time = Date.parse(now.time);
  recent = [...recent.filter((old) => time - Date.parse(old.time) <= rateOverMs), now];
  const seconds = (time - Date.parse(recent[0].time)) / 1000;
  const before = new Map((recent[0].status.partitions ?? []).map((p) => [place(p), p]));
  return (now.status.partitions ?? []).map((p) => {
    const rate = (key) => (seconds > 0 ? Math.max(0, p[key] - (before.get(place(p))?.[key] ?? 0)) / seconds : 0);
    return { ...p, recordRate: rate("records"), byteRate: rate("bytes") };
  });
}

function showRound(now, partitions) {
  const { phase, admitted, rounds, total_admitted, total_rejected } = now.status;
  const stopping = now.status.devices?.halted === "stopping";
  done = now.status.devices?.done ?? false;
  const problems = now.problems ?? [];
  document.title = `${now.name} · Streamer`;
  byId("name").textContent = now.name;
  byId("phase").textContent = done ? "done" : stopping ? "stopping" : phase.replace("_", " ");
  byId("phase").className = `badge ${problems.length ? "bad" : now.ready ? "good" : ""}`;
  byId("headline").textContent = now.headline;
  byId("problems").replaceChildren(...problems.map((text) => element("li", "", text)));
  byId("notes").textContent = now.notes.join(" ");
  byId("round").hidden = stopping || phase === "standing_by" || !rounds.goal || rounds.mode === "window";
  byId("filled").style.width = percent(admitted, rounds.goal);
  byId("minimum").hidden = rounds.min === rounds.goal;
  byId("minimum").style.left = percent(rounds.min, rounds.goal);
  fillTotals("totals", {
    "Rounds since start": whole(now.status.total_rounds),
    Admitted: whole(total_admitted + admitted),
    Rejected: whole(sum(Object.values(total_rejected ?? {}))),
    "Records a second": brief(sum(partitions.map((p) => p.recordRate))),
    "Read a second": bytes(sum(partitions.map((p) => p.byteRate))),
    Lag: whole(sum(partitions.map((p) => p.end - p.next))),
  });
}

function showTables(now, partitions) {
  fillTable("partitions", ["Partition", "#Offset", "#Lag", "#Records/s", "#Read/s"],
    partitions.map((p) => [place(p), whole(p.next), whole(p.end - p.next), brief(p.recordRate), bytes(p.byteRate)]),
    "None is being read.");
  fillTable("sinks", ["Sink", "#Round", "State"],
    (now.status.sinks ?? []).map((s) => [s.name, s.highest < 0 ? "none" : whole(s.highest), s.failure ? "failing" : "ok"]),
    "None is open.");

  byId("fleet").hidden = !now.distributed;
  const shares = Map.groupBy(partitions.filter((p) => p.worker), (p) => p.worker);
  fillTable("workers", ["Worker", "#Partitions"], [...shares].map(([worker, share]) => [worker, share.length]), "None answers.");

  byId("privacy").hidden = !now.budget;
  if (now.budget) {
    byId("spent").style.width = percent(now.budget.spent, now.budget.limit);
    byId("budget").textContent = `ε ${brief(now.budget.spent)} of ${brief(now.budget.limit)} is spent.`;
  }

  const reasons = Object.entries(now.status.total_rejected ?? {}).sort((a, b) => b[1] - a[1]);
  fillTable("rejections", ["Reason", "#Count", "Recent client", "Position", "Detail"],
    reasons.flatMap(([reason, count]) => (now.examples?.[reason] ?? [{}]).map((r, i) => [
      i ? "" : reason, i ? "" : whole(count), r.client_id ?? "", r.topic ? `${r.partition}:${r.offset}` : "",
      r.count ? `${whole(r.count)} rows, such as: ${r.detail}` : r.detail ?? "",
    ])),
    "None since this process started.");
}

async function showCharts({ direction, status, charts_revision: revision }) {
  const wanted = `${status.round} ${revision} ${Boolean(direction)}`;
  if (wanted === charted) return;
  const data = await get("api/charts");
  charted = wanted;
  const ofWindows = status.rounds.mode === "window";
  byId("by-round").hidden = ofWindows;
  byId("results").hidden = !ofWindows;
  // The saved results may be of an earlier run under this name.
  if (ofWindows) return showResults(data.round <= status.round ? data.results : undefined);
  const marks = direction ? listMarks(data.marks) : [];
  let series = Object.entries(data.series ?? {});
  if (direction) {
    series = [
      ...Object.entries(data.evaluations ?? {}).map(([name, points]) => [`evaluation/${name}`, { ...points, until: data.round, dotted: true }]),
      ...Object.entries(data.shares ?? {}).map(([name, points]) => [`share ${name}`, points]),
      // The marks say that.
      ...series.filter(([name]) => name !== "stats/rolled_back_to"),
    ];
  }
  if (series.length) byId("charts").replaceChildren(...series.map(([name, points]) => chart(name, points, marks)));
  showEvents(marks);
}

function showUnreachable(error) {
  document.body.className = "offline";
  byId("phase").textContent = "unreachable";
  byId("phase").className = "badge bad";
  byId("problems").replaceChildren(element("li", "", `The pipeline does not answer, so this is its last known state. (${error.message})`));
}

async function refresh() {
  try {
    const now = await get("api/status");
    const partitions = withRates(now);
    showRound(now, partitions);
    showTables(now, partitions);
    showDevices(now);
    showWindows(now);
    await showCharts(now);
    document.body.className = "";
  } catch (error) {
    // A pipeline that is done exits, which is no fault.
    if (!done) showUnreachable(error);
  }
  setTimeout(refresh, refreshMs);
}

byId("lookup").addEventListener("submit", async (event) => {
  event.preventDefault();
  byId("found").textContent = "Reading the topic…";
  let found = {};
  try {
    found = await get(`api/client?id=${encodeURIComponent(byId("client").value)}`);
    byId("found").textContent = found.updates?.length ? "" : "None of the recent records is from this client.";
  } catch (error) {
    byId("found").textContent = error.message;
  }
  showDecisions(found);
  fillTable("updates", ["Sent", "Position", "For round", "What became of it"],
    (found.updates ?? []).toReversed().map((u) => [u.missing_chunks ? "" : new Date(u.sent).toLocaleString(), `${u.partition}:${u.offset}`, u.for_round || "any", u.outcome]));
});

refresh();

import { brief, byId, element, fillTable, fillTotals, whole } from "./dom.js";

const stateOrder = ["out", "lapsed", "answered"];
// This is for each kind, so that promotions do not push a failure off the list.
const shownEvents = 5;
const clock = (time) => new Date(time).toLocaleTimeString();

export const describeMark = {
  promoted: (m) => `Release ${whole(m.round)} was promoted`,
  failed: (m) => `Release ${whole(m.round)} failed its evaluation`,
  rolled_back: (m) => `Round ${whole(m.round)} rolled back to ${m.to < 0 ? "a saved model" : `release ${whole(m.to ?? 0)}`}`,
};

export const listMarks = (marks) => Object.entries(marks ?? {}).flatMap(([kind, list]) => list.map((m) => ({ ...m, kind })));

function showCohort(devices, { finished, wasted }) {
  byId("selection").hidden = !devices.total_tasks;
  fillTotals("tasks", {
    Training: whole(devices.training ?? 0),
    Evaluating: whole(devices.evaluating ?? 0),
    Answered: whole(devices.answered ?? 0),
    Lapsed: whole(devices.lapsed ?? 0),
    Blocked: whole(devices.blocked ?? 0),
    "Wasted work": finished ? `${((100 * wasted) / finished).toFixed(1)}%` : "none",
  });
  const cohort = (devices.cohort ?? []).toSorted((a, b) => stateOrder.indexOf(a.state) - stateOrder.indexOf(b.state));
  const all = ["training", "evaluating", "answered", "lapsed"].reduce((n, key) => n + (devices[key] ?? 0), 0);
  byId("wasted").textContent = `${whole(wasted)} of ${whole(finished)} finished updates did not count.` +
    (all > cohort.length ? ` These are the newest ${whole(cohort.length)} of ${whole(all)} tasks.` : "");
  fillTable("cohort", ["Client", "Task", "State", "Expires"],
    cohort.map((t) => [
      t.client_id, t.task === "train" ? `train for round ${whole(t.release + 1)}` : `evaluate release ${whole(t.release)}`,
      t.state, t.state === "out" ? clock(t.expires) : "",
    ]),
    "No device has a task.");
}

function showEvaluation({ stable, evaluated, evaluations = [] }, { reports_goal: goal, metrics: configured = [] }) {
  byId("evaluation").hidden = !goal && stable === undefined && !evaluated;
  fillTotals("releases", {
    "Stable release": stable === undefined ? "none" : whole(stable),
    "Last evaluated": evaluated ? whole(evaluated.release) : "none",
    ...(evaluated?.verdict && { Verdict: element("span", evaluated.verdict === "failed" ? "bad" : "good", evaluated.verdict) }),
  });
  const configuredFirst = Object.entries(evaluated?.metrics ?? {}).sort(([a], [b]) => configured.includes(b) - configured.includes(a));
  byId("result").textContent = evaluated?.why ?? configuredFirst.slice(0, 8).map(([name, value]) => `${name} ${brief(value)}`).join(", ");
  fillTable("evaluations", ["Being evaluated", "#Reports"],
    evaluations.map((e) => [`Release ${whole(e.release)}`, `${whole(e.reports)} of ${whole(goal ?? 0)}`]));
}

export function showDevices({ direction, status }) {
  byId("direction").hidden = !direction;
  if (!direction) return;
  showCohort(status.devices, direction);
  showEvaluation(status.devices, direction);
  byId("direction").hidden = byId("selection").hidden && byId("evaluation").hidden;
}

export function showEvents(marks) {
  byId("legend").hidden = marks.length === 0;
  const ofEachKind = [...Map.groupBy(marks, (m) => m.kind).values()].flatMap((list) => list.slice(-shownEvents));
  const newest = ofEachKind.sort((a, b) => b.round - a.round);
  byId("events").replaceChildren(...newest.map((m) => element("li", m.kind, describeMark[m.kind](m))));
}

export function showDecisions({ standing = "", decisions = [], decisions_error: error }) {
  byId("standing").textContent = error ?? (standing && `Now ${standing}.`);
  fillTable("decisions", ["Decided", "In round", "Decision"],
    decisions.toReversed().map((d) => [new Date(d.time).toLocaleString(), whole(d.round), d.detail]));
}

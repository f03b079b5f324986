import { linesChart } from "./chart.js";
import { brief, byId, element, fillTable, fillTotals, whole } from "./dom.js";

const mostLines = 5;
const units = [["y", 365 * 86400], ["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
let zone = "UTC";
let results = {};

// span spells some seconds in the two largest units, as in "3h 5m".
function span(seconds) {
  const size = Math.round(Math.abs(seconds));
  const first = units.findIndex(([, length]) => size >= length);
  if (first < 0) return "0s";
  const parts = units.slice(first, first + 2).map(([name, length], i) => [Math.floor((i ? size % units[first][1] : size) / length), name]);
  return parts.filter(([count]) => count).map((part) => part.join("")).join(" ");
}

// moment spells a time in the windows' zone. Swedish has the order of ISO 8601.
const moment = (time) => new Date(time).toLocaleString("sv-SE", { timeZone: zone }).replace(/:00$/, "");

// knownZone falls back on UTC, since a browser's list of zones may be older than the server's.
function knownZone(name) {
  try {
    return name && new Intl.DateTimeFormat("en", { timeZone: name }) ? name : "UTC";
  } catch {
    return "UTC";
  }
}

function share(part, all) {
  if (!all && !part) return "no rows";
  const percent = (100 * part) / Math.max(all, part);
  return part && percent < 0.1 ? "<0.1%" : `${Number(percent.toFixed(1))}%`;
}

const withNote = (value, note) => element("span", "", value, element("small", "", note));

function nextClose(next, now) {
  if (!next) return "none";
  const [due, deadline] = [next.due, next.deadline].map((time) => (Date.parse(time) - now) / 1000);
  if (due > 0) return withNote(`in ${span(due)}`, moment(next.due));
  return withNote("due", deadline > 0 ? `in ${span(deadline)} if no more rows come` : `since ${moment(next.due)}`);
}

export function showWindows({ status, time }) {
  const { windows, rounds } = status;
  byId("freshness").hidden = !windows;
  byId("clocks").hidden = !windows?.worst_clocks;
  if (!windows) return;
  zone = knownZone(rounds.zone);
  const now = Date.parse(time);
  const { read, late, early, faulty } = windows.last_hour;
  const age = (now - Date.parse(windows.watermark)) / 1000;
  fillTotals("freshness", {
    [`Watermark (${zone})`]: windows.watermark ? withNote(age < 0 ? `in ${span(age)}` : `${span(age)} ago`, moment(windows.watermark)) : "none",
    [rounds.slide_ns ? "Open panes" : "Open windows"]: withNote(whole(windows.open), `rows: ${whole(status.waiting)}${windows.backfill ? `, backfill: ${whole(windows.backfill)}` : ""}`),
    "Next close": nextClose(windows.next, now),
    "Late rows, last hour": withNote(share(late, read), `${whole(late)} of ${whole(read)}${early ? `, and ${whole(early)} early` : ""}`),
    "Faulty rows, last hour": withNote(whole(faulty), "neither late, early nor duplicates"),
    "Wrong clocks": withNote(whole(windows.fast_clocks + windows.slow_clocks), `${whole(windows.fast_clocks)} fast, ${whole(windows.slow_clocks)} slow`),
  });
  fillTable("worst", ["Client", "#Its newest row"],
    (windows.worst_clocks ?? []).map((c) => [c.client_id, `${span(c.ahead_seconds)} ${c.ahead_seconds < 0 ? "behind" : "ahead"}`]));
}

// A null and an empty key are groups of their own, so each must be seen.
function cell(value) {
  if (typeof value === "number") return element("td", "number", Number.isInteger(value) ? whole(value) : brief(value));
  if (!value) return element("td", "quiet absent", value === null ? "null" : "empty");
  return Object.assign(element("td", "", value), { title: value });
}

function showTable(table) {
  const isNumber = (i) => table.rows.some((row) => typeof row.cells[i] === "number");
  const rows = table.rows.map((row, place) => {
    const cells = row.cells.map(cell);
    cells.forEach((td, i) => td.classList.toggle("number", isNumber(i)));
    return element("tr", table.keys && place < mostLines ? `line${place} keyed` : "", ...cells);
  });
  const headings = element("tr", "", ...(table.columns ?? []).map((name, i) => element("th", isNumber(i) ? "number" : "", name)));
  byId("table").replaceChildren(...(rows.length ? [headings, ...rows] : []));
}

function describe(newest, table) {
  const some = table.rows.length < table.all_rows;
  return [
    `${moment(newest.start)} to ${moment(newest.end)} (${zone})${newest.revision ? `, revision ${newest.revision}` : ""}.`,
    newest.skipped && `Skipped: ${newest.skipped}.`,
    some ? `The top ${table.rows.length} of ${whole(table.all_rows)} groups, by ${table.by ?? "key"}.` : `Groups: ${table.all_rows}.`,
    table.columns?.length < table.all_columns && `The first ${table.columns.length} of ${table.all_columns} columns.`,
    table.hidden_groups && `Hidden by min_clients: ${whole(table.hidden_groups)}.`,
    table.dropped_rows && `Rows dropped by max_groups or a device's share: ${whole(table.dropped_rows)}.`,
  ].filter(Boolean).join(" ");
}

// recent leaves out windows that lie far before the rest, as one slow clock's do, which would squeeze the chart.
function recent(windows) {
  const ends = windows.map((w) => Date.parse(w.end));
  const gaps = ends.slice(1).map((end, i) => end - ends[i]).sort((a, b) => a - b);
  const usual = gaps[Math.floor((gaps.length - 1) / 2)] ?? 0;
  return windows.filter((_, i) => ends.at(-1) - ends[i] <= 4 * windows.length * usual);
}

function charts(windows, table) {
  const ends = windows.map((w) => Date.parse(w.end));
  const draw = (name, lines) => linesChart(name, ends, lines, moment);
  const label = (row) => row.cells.slice(0, table.keys).map(String).join(", ");
  const valuesOf = (w) => w.values?.[table.query] ?? {};
  const measures = (table.columns ?? []).filter((name) => Object.hasOwn(valuesOf(windows.at(-1)), name));
  return [
    ...measures.map((name) => draw(name, table.rows.slice(0, mostLines).map((row) => ({
      label: label(row), values: windows.map((w) => valuesOf(w)[name]?.[row.group]),
    })))),
    draw("Devices, in all", [{ values: windows.map((w) => w.devices), plain: true }]),
    draw("Rows, in all", [{ values: windows.map((w) => w.rows), plain: true }]),
  ].filter(Boolean);
}

function showQuery() {
  const table = results.tables?.find((t) => t.query === byId("query").value);
  byId("window").textContent = table ? describe(results.windows.at(-1), table) : "This process has released no window yet.";
  showTable(table ?? { rows: [] });
  byId("trends").replaceChildren(...(table ? charts(recent(results.windows), table) : []));
}

export function showResults(newest) {
  results = newest?.windows?.length ? newest : {};
  const select = byId("query");
  const names = (results.tables ?? []).map((table) => table.query);
  // Replacing the options would close the list while someone chooses.
  if (names.join() !== [...select.options].map((option) => option.value).join()) {
    select.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  select.hidden = names.length === 0;
  showQuery();
}

byId("query").addEventListener("change", showQuery);

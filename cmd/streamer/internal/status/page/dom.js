// Devices choose client ids and metric names, so text only ever becomes text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export const whole = (n) => Math.round(n).toLocaleString("en-US");

export function brief(n) {
  const size = Math.abs(n);
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return n.toExponential(2);
  return size >= 1000 ? whole(n) : String(Number(n.toPrecision(4)));
}

export function bytes(n) {
  const unit = Math.max(0, Math.min(3, Math.floor(Math.log10(n || 1) / 3)));
  return `${Number((n / 1000 ** unit).toPrecision(3))} ${["B", "kB", "MB", "GB"][unit]}`;
}

export function fillTotals(id, totals) {
  byId(id).replaceChildren(
    ...Object.entries(totals).map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))),
  );
}

// fillTable leaves an unchanged table alone, so that selected text stays selected.
// A heading that starts with # is a column of numbers.
export function fillTable(id, headings, rows, ifEmpty = "") {
  const table = byId(id);
  const content = JSON.stringify(rows);
  if (table.shown === content) return;
  table.shown = content;
  const cell = (tag, text, i) => element(tag, headings[i].startsWith("#") ? "number" : "", String(text));
  if (rows.length === 0) {
    table.replaceChildren(...(ifEmpty ? [element("tr", "", element("td", "quiet", ifEmpty))] : []));
    return;
  }
  table.replaceChildren(
    element("tr", "", ...headings.map((heading, i) => cell("th", heading.replace(/^#/, ""), i))),
    ...rows.map((row) => element("tr", "", ...row.map((text, i) => cell("td", text, i)))),
  );
}

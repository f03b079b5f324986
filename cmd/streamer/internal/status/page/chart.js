import { describeMark } from "./devices.js";
import { brief, element, whole } from "./dom.js";

const [width, height, left, bottom, top] = [300, 120, 52, 16, 6];
const mostDots = 50;

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// Promotions are common, so they stay on the axis, and the rest cross the chart.
function drawMark(mark, at) {
  const outline = mark.kind === "promoted" ? `M${at} ${height - bottom - 5}l3 5h-6z` : `M${at} 0V${height - bottom}`;
  const path = shape("path", { class: `mark ${mark.kind}`, d: outline });
  path.append(shape("title", {}, describeMark[mark.kind](mark)));
  return path;
}

// chart draws a series' mean, over a band between its extremes. Its axis may go on until a later round.
export function chart(name, { points, latest, until = 0, dotted = false }, marks) {
  const [first, last] = [points[0].round, Math.max(points.at(-1).round, until)];
  const low = Math.min(...points.map((p) => p.min));
  const high = Math.max(...points.map((p) => p.max));
  const share = (value, from, to) => (to > from ? (value - from) / (to - from) : 0.5);
  const x = (round) => left + share(round, first, last) * (width - left - 4);
  const y = (value) => height - bottom - 2 - share(value, low, high) * (height - bottom - top - 2);
  const trace = (list, key) => list.map((p) => `${x(p.round).toFixed(1)},${y(p[key]).toFixed(1)}`).join(" ");
  const label = (at, level, anchor, text) => shape("text", { x: at, y: level, "text-anchor": anchor }, text);

  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${name} by round` });
  svg.append(
    shape("path", { class: "axis", d: `M${left} 0V${height - bottom}H${width}` }),
    ...marks.filter((m) => m.round >= first && m.round <= last).map((m) => drawMark(m, x(m.round).toFixed(1))),
    shape("polygon", { class: "band", points: `${trace(points, "max")} ${trace(points.toReversed(), "min")}` }),
    shape("polyline", { class: "mean", points: trace([points[0], ...points], "mean") }),
    label(left - 5, y(high) + 4, "end", brief(high)),
    label(width, height - 3, "end", `round ${whole(last)}`),
  );
  if (dotted && points.length <= mostDots) svg.append(...points.map((p) => shape("circle", { cx: x(p.round), cy: y(p.mean), r: 2 })));
  if (high > low) svg.append(label(left - 5, y(low), "end", brief(low)));
  if (last > first) svg.append(label(left, height - 3, "start", whole(first)));
  const title = element("span", "", name);
  title.title = name;
  return element("figure", "", element("figcaption", "", title, element("b", "", brief(latest))), svg);
}

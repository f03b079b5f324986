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

// frame gives a chart's axes, with the extremes of its values, and the scales that place a point on them.
function frame(description, [first, last], [low, high], [firstLabel, lastLabel]) {
  const share = (value, from, to) => (to > from ? (value - from) / (to - from) : 0.5);
  const x = (at) => left + share(at, first, last) * (width - left - 4);
  const y = (value) => height - bottom - 2 - share(value, low, high) * (height - bottom - top - 2);
  const label = (at, level, anchor, text) => shape("text", { x: at, y: level, "text-anchor": anchor }, text);
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description });
  svg.append(
    shape("path", { class: "axis", d: `M${left} 0V${height - bottom}H${width}` }),
    label(left - 5, y(high) + 4, "end", brief(high)),
    label(width, height - 3, "end", lastLabel),
  );
  if (high > low) svg.append(label(left - 5, y(low), "end", brief(low)));
  if (last > first) svg.append(label(left, height - 3, "start", firstLabel));
  return { svg, x, y };
}

function figure(name, latest, svg) {
  const title = element("span", "", name);
  title.title = name;
  return element("figure", "", element("figcaption", "", title, element("b", "", latest === undefined ? "" : brief(latest))), svg);
}

// chart draws a series' mean, over a band between its extremes. Its axis may go on until a later round.
export function chart(name, { points, latest, until = 0, dotted = false }, marks) {
  const [first, last] = [points[0].round, Math.max(points.at(-1).round, until)];
  const low = Math.min(...points.map((p) => p.min));
  const high = Math.max(...points.map((p) => p.max));
  const { svg, x, y } = frame(`${name} by round`, [first, last], [low, high], [whole(first), `round ${whole(last)}`]);
  const trace = (list, key) => list.map((p) => `${x(p.round).toFixed(1)},${y(p[key]).toFixed(1)}`).join(" ");
  svg.append(
    ...marks.filter((m) => m.round >= first && m.round <= last).map((m) => drawMark(m, x(m.round).toFixed(1))),
    shape("polygon", { class: "band", points: `${trace(points, "max")} ${trace(points.toReversed(), "min")}` }),
    shape("polyline", { class: "mean", points: trace([points[0], ...points], "mean") }),
  );
  if (dotted && points.length <= mostDots) svg.append(...points.map((p) => shape("circle", { cx: x(p.round), cy: y(p.mean), r: 2 })));
  return figure(name, latest, svg);
}

// linesChart draws lines that have a value, or a gap, at each of some times. With no value it gives null.
export function linesChart(name, times, lines, spell) {
  const all = lines.flatMap((line) => line.values).filter((value) => value !== undefined);
  if (all.length === 0) return null;
  const ends = [times[0], times.at(-1)];
  const { svg, x, y } = frame(`${name} by the end of the window`, ends, [Math.min(...all), Math.max(...all)], ends.map(spell));
  lines.forEach(({ label, values, plain }, place) => {
    const group = shape("g", { class: plain ? "plain" : `line${place}` });
    const step = (value, i) => `${values[i - 1] === undefined ? "M" : "L"}${x(times[i]).toFixed(1)} ${y(value).toFixed(1)}`;
    group.append(shape("path", { class: "mean", d: values.map((value, i) => (value === undefined ? "" : step(value, i))).join("") }));
    values.forEach((value, i) => {
      if (value === undefined) return;
      const dot = shape("circle", { cx: x(times[i]), cy: y(value), r: times.length <= mostDots ? 2 : 1 });
      dot.append(shape("title", {}, [label, spell(times[i]), brief(value)].filter(Boolean).join(" · ")));
      group.append(dot);
    });
    svg.append(group);
  });
  return figure(name, lines.length === 1 ? lines[0].values.at(-1) : undefined, svg);
}

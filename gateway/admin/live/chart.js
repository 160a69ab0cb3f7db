// Small SVG charts of a value over time, with the present at the right edge.

/** How far back a chart reaches at most, in milliseconds. */
export const longestSpan = 120_000;
const shortestSpan = 20_000;
const height = 100;

/**
 * An area between two values, or with no `from` a line.
 * @template T
 * @typedef {{kind: string, from?: (sample: T) => number, to: (sample: T) => number}} Layer
 */

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/**
 * @template {{at: number}} T
 * @param {string} label
 * @param {T[]} samples At least one, the oldest first.
 * @param {Layer<T>[]} layers
 */
export function chart(label, samples, layers) {
  const now = samples[samples.length - 1].at;
  const span = Math.max(shortestSpan, now - samples[0].at);
  const top = Math.max(1, ...layers.flatMap((layer) => samples.map(layer.to)));
  /** @param {(sample: T) => number} value */
  const points = (value) =>
    samples.map(
      (each) => `${100 - (100 * (now - each.at)) / span},${height * (1 - value(each) / top)}`,
    );

  const svg = shape("svg", {
    viewBox: `0 0 100 ${height}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  });
  const title = shape("title", {});
  title.textContent = `${label}: 0 to ${top}, over ${Math.round(span / 1000)} s`;
  svg.append(title);
  for (const { kind, from, to } of layers) {
    const outline = from ? [...points(to), ...points(from).reverse()] : points(to);
    svg.append(shape(from ? "polygon" : "polyline", { class: kind, points: outline.join(" ") }));
  }
  return svg;
}

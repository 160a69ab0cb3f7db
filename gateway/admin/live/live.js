// Asks the gateway for its state each second and draws it. Whatever came from the gateway is put
// in the page as a text node, never as markup.
import { chart, longestSpan } from "./chart.js";

/**
 * @typedef {{name: string, exempt: boolean, nominal: number, held: number, borrowed: number,
 *   lent: number, waiting: number, queues: number, started: number, refused: number}} Level
 * @typedef {Level & {at: number}} Sample
 * @typedef {{name: string, health: string, open: number}} Server
 * @typedef {{name: string, protocol: string, seats: number, levels: Level[],
 *   servers: Server[]}} Backend
 * @typedef {{backend: string, schema: string, flow: string, requests: number, refused: number,
 *   meanWait: number}} Flow
 * @typedef {{limit: string, counts: string, key: string, used: number, size: number}} Budget
 * @typedef {{canFlood: boolean, backends: Backend[], busiest: Flow[],
 *   mostRefused: Flow[]}} State
 * @typedef {{rows: {label: string, text: string}[],
 *   misses: {precedence: number, schema: string, why: string}[]}} Explanation
 * @typedef {Node | string} Content
 */

const pollInterval = 1000;
const budgetInterval = 5000; // That report reads every counter, and the store.
const mostBudgets = 8;
const patience = 5000;

let token = "";
let budgetsDue = 0;
/** @type {Map<string, Sample[]>} By backend and level. */
let history = new Map();

// ---- Pieces ----

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;
const seconds = (/** @type {number} */ time) =>
  time < 1 ? `${Math.round(time * 1000)} ms` : `${time.toFixed(1)} s`;

/**
 * @param {string} kind A tag and its classes, such as `p.note`.
 * @param {Content[]} content
 */
function make(kind, ...content) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...content);
  return made;
}

/**
 * @param {string[]} headings
 * @param {Content[][]} rows
 * @param {string} ifEmpty
 */
function table(headings, rows, ifEmpty) {
  if (rows.length === 0) return make("p.note", ifEmpty);
  /** @type {(tag: string, cells: Content[]) => HTMLElement} */
  const row = (tag, cells) => make("tr", ...cells.map((cell) => make(tag, cell)));
  return make("table", row("th", headings), ...rows.map((cells) => row("td", cells)));
}

/** A caller's name, isolated so that it cannot reorder what follows, and a remark.
 * @type {(name: string, remarks: string[]) => HTMLElement} */
const named = (name, remarks) =>
  make("span", make("bdi", name), make("small", remarks.filter(Boolean).join(" · ")));

// ---- Backends ----

/** @type {(backend: Backend, level: Level) => string} */
const keyOf = (backend, level) => `${backend.name}/${level.name}`;

/** @param {Backend[]} backends */
function remember(backends) {
  const at = Date.now();
  const next = new Map();
  for (const backend of backends) {
    for (const level of backend.levels) {
      const key = keyOf(backend, level);
      const kept = (history.get(key) ?? []).filter((sample) => at - sample.at <= longestSpan);
      next.set(key, [...kept, { ...level, at }]);
    }
  }
  history = next;
}

/** @param {Sample[]} samples */
function drawSeats(samples) {
  const { exempt, held, nominal, borrowed, lent } = samples[samples.length - 1];
  const caption = [exempt ? " seats, exempt" : ` of ${count(nominal)} seats`];
  if (borrowed) caption.push(`${count(borrowed)} borrowed`);
  if (lent) caption.push(`${count(lent)} lent`);
  return make(
    "figure",
    make("figcaption", make("b", count(held)), caption.join(" · ")),
    chart("Seats", samples, [
      { kind: "held", from: () => 0, to: (at) => at.held - at.borrowed },
      { kind: "borrowed", from: (at) => at.held - at.borrowed, to: (at) => at.held },
      { kind: "lent", from: (at) => at.nominal - at.lent, to: (at) => at.nominal },
      { kind: "nominal", to: (at) => at.nominal },
    ]),
  );
}

/** @param {Sample[]} samples */
function drawQueue(samples) {
  const { waiting, queues } = samples[samples.length - 1];
  const where = queues ? ` in ${count(queues)} ${queues === 1 ? "queue" : "queues"}` : "";
  return make(
    "figure",
    make("figcaption", make("b", count(waiting)), ` waiting${where}`),
    chart("Requests waiting", samples, [
      { kind: "waiting", from: () => 0, to: (at) => at.waiting },
    ]),
  );
}

/** @param {Sample[]} samples */
function drawLevel(samples) {
  const { name, started, refused } = samples[samples.length - 1];
  const totals = make("p.note", `${count(started)} started`);
  if (refused) totals.append(" · ", make("span.bad", `${count(refused)} refused`));
  return make(
    "div.level",
    make("div", make("h3", name), totals),
    drawSeats(samples),
    drawQueue(samples),
  );
}

/** @param {Server} server */
const drawServer = ({ name, health, open }) =>
  make(`span.server.${health}`, `${name} is ${health}, ${count(open)} open`);

/** @param {Backend} backend */
function drawBackend(backend) {
  const samplesOf = (/** @type {Level} */ level) => history.get(keyOf(backend, level)) ?? [];
  const isUsed = (/** @type {Level} */ level) =>
    samplesOf(level).some((at) => at.started + at.refused + at.waiting + at.lent > 0);
  const unused = backend.levels.filter((level) => !isUsed(level)).map((level) => level.name);
  const card = make(
    "section.card",
    make("h2", backend.name, make("small", `${backend.protocol} · ${count(backend.seats)} seats`)),
    make("p.note", ...backend.servers.map(drawServer)),
    ...backend.levels.filter(isUsed).map((level) => drawLevel(samplesOf(level))),
  );
  if (unused.length > 0) card.append(make("p.note", `No requests yet: ${unused.join(", ")}`));
  if (backend.levels.length === 0) card.append(make("p.note", "Priority and fairness is off."));
  return card;
}

// ---- Flows and budgets ----

/** @param {Flow} flow */
const flowName = ({ backend, schema, flow }) =>
  flow ? named(flow, [backend, schema]) : named(schema, [backend]);

/** @param {Budget} budget */
function budgetRow({ limit, counts, key, used, size }) {
  const name = key ? named(key, [limit, counts]) : named(limit, [counts]);
  const bar = Object.assign(make("progress"), { max: size, value: used });
  return [make("div", name, bar), `${count(used)} of ${count(size)}`];
}

/** @param {Budget[]} budgets */
function drawBudgets(budgets) {
  const fullest = budgets.sort((a, b) => b.used / b.size - a.used / a.size).slice(0, mostBudgets);
  return table(["Counter", "Used"], fullest.map(budgetRow), "No RateLimit has counted anything.");
}

/** @param {State} state */
function draw({ canFlood, backends, busiest, mostRefused }) {
  byId("flood").hidden = !canFlood;
  byId("backends").replaceChildren(...backends.map(drawBackend));
  const busy = busiest.map((flow) => [
    flowName(flow),
    count(flow.requests),
    seconds(flow.meanWait),
  ]);
  byId("busiest").replaceChildren(table(["Flow", "Requests", "Mean wait"], busy, "No requests."));
  const refused = mostRefused.map((flow) => [
    flowName(flow),
    make("span.bad", count(flow.refused)),
  ]);
  byId("refused").replaceChildren(table(["Flow", "Refused"], refused, "Nobody has been refused."));
}

/** @param {Explanation} explanation */
function drawExplanation({ rows, misses }) {
  /** @type {(pairs: string[][]) => HTMLElement} */
  const list = (pairs) =>
    make("dl", ...pairs.flatMap(([term, text]) => [make("dt", term), make("dd", text)]));
  const parts = [list(rows.map(({ label, text }) => [label, text]))];
  if (misses.length > 0) {
    parts.push(make("h3", "Earlier schemas that did not match"));
    parts.push(
      list(misses.map(({ precedence, schema, why }) => [`${schema} (${precedence})`, why])),
    );
  }
  return parts;
}

// ---- Talking to the gateway ----

class NotAllowed extends Error {}

/**
 * @param {string} path
 * @param {string} [method]
 */
async function ask(path, method) {
  const headers = token ? { Authorization: `Bearer ${token}` } : undefined;
  const reply = await fetch(path, { method, headers, signal: AbortSignal.timeout(patience) });
  if (reply.status === 401 || reply.status === 403) throw new NotAllowed();
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

/** @type {(health: string, text: string) => void} */
function showStatus(health, text) {
  const status = byId("status");
  status.className = health;
  if (status.textContent !== text) status.textContent = text; // Screen readers repeat every change.
}

function askForToken() {
  showStatus("unready", token ? "That token is not an admin's" : "Not signed in");
  token = "";
  byId("main").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function refreshBudgets() {
  if (Date.now() < budgetsDue) return;
  budgetsDue = Infinity;
  try {
    const { limits } = await (await ask("usage?by=model")).json();
    byId("budgets").replaceChildren(drawBudgets(limits));
  } catch (error) {
    byId("budgets").replaceChildren(make("p.note.bad", String(error)));
  }
  budgetsDue = Date.now() + budgetInterval;
}

async function poll() {
  try {
    /** @type {State} */
    const state = await (await ask("live/state")).json();
    remember(state.backends);
    // Drawing anew would take a name from under someone who is copying it.
    if (getSelection()?.toString() && !byId("main").hidden) {
      showStatus("unready", "Paused while text is selected");
    } else {
      draw(state);
      refreshBudgets();
      byId("main").hidden = false;
      showStatus("healthy", "Live");
    }
  } catch (error) {
    if (error instanceof NotAllowed) return askForToken();
    showStatus("unreachable", "The gateway does not answer; these figures are old");
  }
  setTimeout(poll, pollInterval);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = /** @type {HTMLInputElement} */ (byId("token"));
  token = field.value.trim();
  field.value = "";
  byId("sign-in").hidden = true;
  poll();
});

byId("question").addEventListener("submit", async (event) => {
  event.preventDefault();
  const fields = [...byId("question").querySelectorAll("input")];
  const query = new URLSearchParams(fields.map(({ name, value }) => [name, value]));
  try {
    byId("answer").replaceChildren(
      ...drawExplanation(await (await ask(`live/explain?${query}`)).json()),
    );
  } catch (error) {
    byId("answer").replaceChildren(make("p.note.bad", `No explanation: ${error}`));
  }
});

byId("flood").addEventListener("click", () => {
  ask("live/flood", "POST").catch(() => showStatus("unreachable", "The flood did not start"));
});

poll();

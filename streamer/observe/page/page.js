// Names and errors come from users' databases, so they reach the page only as textContent.

const HISTORY_SECONDS = 120;
const TONES = { running: "good", starting: "warn", retrying: "warn", stopped: "bad" };
const histories = new Map();
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

// Adds the task's latest figures to its history, and returns that.
function remember(task, now) {
  const key = `${task.kind}/${task.name}`;
  const history = (histories.get(key) ?? []).filter((sample) => now - sample.time <= HISTORY_SECONDS);
  const last = history.at(-1);
  const processes = task.processes.join();
  if (processes && task.seen !== last?.time) {
    const events = task.counts.events;
    const comparable = last?.processes === processes; // counts start at 0 in each process
    const rate = comparable ? Math.max(0, events - last.events) / (task.seen - last.time) : null;
    history.push({ time: task.seen, processes, events, rate, lag: task.lag_seconds });
  }
  histories.set(key, history);
  return history;
}

function draw(figure, task, history, field, spell) {
  const samples = history.filter((sample) => sample[field] !== null);
  const peak = Math.max(0, ...samples.map((sample) => sample[field]));
  const isLive = samples.length && task.processes.length;
  figure.querySelector("b").textContent = isLive ? spell(samples.at(-1)[field]) : "–";
  if (samples.length < 2) return;
  const [start, span] = [samples[0].time, samples.at(-1).time - samples[0].time];
  const points = samples.map((sample) => [
    (120 * (sample.time - start)) / span,
    39 - (36 * sample[field]) / (peak || 1),
  ]);
  figure.querySelector(".peak").textContent = `peak ${spell(peak)}`;
  figure.querySelector("polyline").setAttribute("points", points.join(" "));
  figure.querySelector("polygon").setAttribute("points", `0,40 ${points.join(" ")} 120,40`);
}

function facts(task) {
  const counts = Object.entries(task.counts).filter(([name, count]) => count || name === "events");
  const spelled = counts.map(([name, count]) => `${count.toLocaleString("en")} ${name.replace("_", " ")}`);
  const all = {
    counts: !task.chain && spelled.join(", "),
    "read by chain": task.chain,
    behind: task.lag_events && `${task.lag_events.toLocaleString("en")} events`,
    progress: task.activity,
    guarantee: task.guarantee,
    window: task.window_rows && `${task.window_rows.toLocaleString("en")} rows`,
    "held open by": task.blocker,
    "earlier error": !isFailing(task) && task.last_error,
  };
  return Object.entries(all).filter(([, value]) => value);
}

function isFailing(task) {
  return task.state === "retrying" || task.state === "stopped";
}

function faults(task) {
  return [
    isFailing(task) && task.last_error && [TONES[task.state], task.last_error],
    ...task.suspended_tables.map((table) => ["bad", `Table ${table} is suspended.`]),
    ...Object.entries(task.failed_tables).map(([table, error]) => ["bad", `${table}: ${error}`]),
    task.counts.exceptions && ["warn", "Some events were set aside. See `streamer exceptions list`."],
    task.counts.dead_letters && ["warn", "Some rows were too large to send."],
  ].filter(Boolean);
}

function card(task, now) {
  const made = document.getElementById("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => made.querySelector(selector);
  const history = remember(task, now);
  part("h2").textContent = task.name;
  part(".kind").textContent = task.kind;
  part(".badge").textContent = task.state;
  part(".badge").className = `badge ${TONES[task.state] ?? ""}`;
  part(".route").textContent = [task.from, task.to].filter(Boolean).join(" → ");
  draw(part(".rate"), task, history, "rate", compact);
  draw(part(".lag"), task, history, "lag", duration);
  part("dl").append(...facts(task).flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)]));
  part(".faults").append(...faults(task).map(([tone, text]) => element("li", tone, text)));
  return made;
}

// Each flow holds the pollers and appliers that topics join.
function flowsOf(tasks) {
  let flows = tasks.filter((task) => task.kind !== "applier").map((task) => [task]);
  for (const applier of tasks.filter((task) => task.kind === "applier")) {
    const feeds = (task) => task.kind === "poller" && applier.fed_by.includes(task.name);
    const joined = flows.filter((flow) => flow.some(feeds));
    flows = [...flows.filter((flow) => !joined.includes(flow)), [...joined.flat(), applier]];
  }
  return flows.sort((one, other) => tasks.indexOf(one[0]) - tasks.indexOf(other[0]));
}

function flowRow(flow, now) {
  const side = (tasks) => element("div", "side", ...tasks.map((task) => card(task, now)));
  const writers = flow.filter((task) => task.kind !== "applier");
  const readers = flow.filter((task) => task.kind === "applier");
  const arrow = element("div", "arrow", writers.length && readers.length ? "→" : "");
  return element("section", "flow", side(writers), arrow, side(readers));
}

function verdict(tasks) {
  const troubled = tasks.filter((task) => faults(task).length);
  const isBad = troubled.some((task) => faults(task).some(([tone]) => tone === "bad"));
  const absent = tasks.filter((task) => !task.processes.length && !task.chain).length;
  if (troubled.length) return [isBad ? "bad" : "warn", `${troubled.length} of ${tasks.length} need a look`];
  if (tasks.some((task) => task.state === "starting")) return ["warn", "Starting"];
  return absent ? ["", `${absent} of ${tasks.length} not running`] : ["good", "All is well"];
}

function announce([tone, text]) {
  Object.assign(document.getElementById("verdict"), { className: `badge ${tone}`, textContent: text });
  document.title = `${text} · Streamer`;
}

async function refresh() {
  const main = document.getElementById("flows");
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(await response.text());
    const status = await response.json();
    document.getElementById("deployment").textContent = `${status.name} · ${status.log}`;
    // Redrawing would drop a selection, and people select errors to copy them.
    if (getSelection().isCollapsed) {
      main.replaceChildren(...flowsOf(status.tasks).map((flow) => flowRow(flow, status.now)));
    }
    main.className = "";
    announce(verdict(status.tasks));
  } catch (error) {
    main.className = "stale";
    announce(["bad", `No answer: ${error.message}`]);
  }
  setTimeout(refresh, 1000);
}

refresh();

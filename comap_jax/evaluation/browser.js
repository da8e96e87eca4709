// The report's episode browser, over what browser.py has packed. No text is ever parsed as markup.
"use strict";

const LISTED_AT_ONCE = 200;
const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const filters = byId("filters");
let found = [];
let chosen = null;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

async function unpack({ pack, place }) {
  const bytes = Uint8Array.from(atob(byId(`pack-${pack}`).textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).json())[place];
}

// Both texts, with the words outside their longest common subsequence marked.
function marked(imagined, real) {
  const [a, b] = [imagined, real].map((text) => text.match(/\s*([\p{L}\p{N}]+|\S)/gu) ?? []);
  const same = (i, j) => a[i].trim() === b[j].trim();
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const skipping = Math.max(common[i + 1][j], common[i][j + 1]);
      common[i][j] = same(i, j) ? common[i + 1][j + 1] + 1 : skipping;
    }
  }
  const [left, right] = [[], []];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (i < a.length && j < b.length && same(i, j)) {
      left.push(a[i++]);
      right.push(b[j++]);
    } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) {
      left.push(make("del", "", a[i++]));
    } else {
      right.push(make("ins", "", b[j++]));
    }
  }
  return [left, right];
}

function gate({ p, q, revised, gain }) {
  const effect = gain === null ? "not valued" : ["harmful", "no effect", "helpful"][Math.sign(gain) + 1];
  const choice = revised ? `revises the draft (${effect})` : "keeps the draft";
  return `p = ${p}${q ? `, q = ${q}` : ""}: ${choice}`;
}

function drawStep(step) {
  // The outcome of a draft that was not executed is known only if it was recorded.
  const executed = (step.draft ?? step.action) === step.action;
  const real = step.draft_outcome ?? (executed ? step.observation : undefined);
  const compared = step.imagined !== undefined && real !== undefined;
  const [imagined, actual] = compared ? marked(step.imagined, real) : [step.imagined];
  const [expected, observed] = step.expected
    ? marked(step.expected, step.observation)
    : [undefined, step.observation];
  const lines = {
    knowledge: step.knowledge,
    foresight: step.foresight,
    thought: step.thought,
    draft: step.draft,
    imagined,
    rationale: step.rationale,
    real: actual,
    tree: step.tree,
    refined: step.refined,
    gate: step.p && gate(step),
    action: step.action,
    expected,
    observed: compared && executed && real === step.observation ? undefined : observed,
  };
  const cells = Object.entries(lines)
    .filter(([, text]) => text !== undefined)
    .flatMap(([label, text]) => [make("dt", "", label), make("dd", label, ...[text].flat())]);
  return make("li", step.revised ? "revised" : "", make("dl", "", ...cells));
}

async function show(entry, button) {
  chosen = entry;
  byId("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
  button.setAttribute("aria-current", "true");
  const { opening, steps } = await unpack(entry);
  if (chosen !== entry) return;
  byId("episode").replaceChildren(
    make("h3", "", `${entry.task}: ${entry.won ? "won" : "lost"}`),
    make("p", "text", opening),
    make("ol", "", ...steps.map(drawStep)),
  );
  byId("episode").scrollTop = 0;
}

function listMore() {
  const listed = byId("list").childElementCount;
  for (const entry of found.slice(listed, listed + LISTED_AT_ONCE)) {
    const facts = [
      !filters.evaluation.value && filters.evaluation.options[entry.evaluation].text,
      entry.won ? "won" : "lost",
      entry.type,
      counted(entry.steps, "step"),
      entry.revised && counted(entry.revised, "revision"),
    ];
    const small = make("small", "", facts.filter(Boolean).join(" · "));
    const button = make("button", entry.won ? "" : "lost", entry.task, small);
    button.onclick = () => show(entry, button);
    byId("list").append(button);
  }
  byId("more").hidden = byId("list").childElementCount === found.length;
}

function refresh() {
  const { evaluation, outcome, type, revision, task } = Object.fromEntries(new FormData(filters));
  found = index.filter(
    (entry) =>
      (!evaluation || entry.evaluation === Number(evaluation)) &&
      (!outcome || entry.won === (outcome === "won")) &&
      (!type || entry.type === type) &&
      (!revision || entry[revision]) &&
      entry.task.toLowerCase().includes(task.trim().toLowerCase()),
  );
  chosen = null;
  byId("count").textContent = counted(found.length, "episode");
  byId("list").replaceChildren();
  byId("episode").replaceChildren();
  listMore();
  byId("list").firstElementChild?.click();
}

for (const type of [...new Set(index.map((entry) => entry.type))].filter(Boolean).sort()) {
  filters.type.append(new Option(type, type));
}
filters.oninput = refresh;
filters.onsubmit = (event) => event.preventDefault();
byId("more").onclick = listMore;
refresh();

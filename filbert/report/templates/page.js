// The job page. What comes from users enters it only as `textContent` or `value`.

const REFRESH_MILLISECONDS = 700;
const $ = (selector, root = document) => root.querySelector(selector);
const fields = $("#run").elements;
let gallery, cursor = null, next = null;

async function call(path, options = {}) {
  const headers = { ...options.headers, ...(sessionStorage.apiKey && { Authorization: `Bearer ${sessionStorage.apiKey}` }) };
  const response = await fetch(path, { ...options, headers });
  $("#login").hidden = response.status !== 401;
  $("main").hidden = response.status === 401;
  $("#refused").hidden = !sessionStorage.apiKey;
  if (!response.ok) throw Object.assign(new Error((await response.json()).detail), { isRefusal: true });
  return response;
}

const json = async (path, options) => (await call(path, options)).json();

// Runs what a button does, and shows the service's message if that fails.
async function act(button, action) {
  button.disabled = $("#problem").hidden = true;
  try {
    await action();
    await refresh();
  } catch (error) {
    Object.assign($("#problem"), { textContent: error.message, hidden: false }).scrollIntoView({ block: "nearest" });
  }
  button.disabled = false;
}

async function run() {
  const example = gallery[fields.example.selectedIndex];
  const file = fields.file.files[0] ?? new File([example.data], example.data_name);
  const dataset = await json(`v1/datasets?name=${encodeURIComponent(file.name)}`, { method: "POST", body: file });
  const body = {
    name: fields.file.files.length ? file.name : example.name,
    model: fields.model.value,
    data: { dataset_id: dataset.id },
    chains: fields.chains.valueAsNumber,
    draws: fields.draws.valueAsNumber,
    seed: fields.seed.value ? fields.seed.valueAsNumber : null,
  };
  await call("v1/jobs", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
  cursor = null;
}

// A link cannot carry the API key, so these fetch the file and hand it to the browser.
const addressOf = async (path) => URL.createObjectURL(await (await call(path)).blob());
const ACTIONS = {
  async report({ id }) {
    const tab = window.open();
    tab.document.body.textContent = "Drawing the report…";
    try {
      tab.location = await addressOf(`v1/jobs/${id}/report`);
    } catch (error) {
      tab.close();
      throw error;
    }
  },
  async download({ id, kind }) {
    const [path, suffix] = kind === "batch" ? [`batches/${id}/table?format=csv`, "csv"] : [`jobs/${id}/trace?format=netcdf`, "nc"];
    const link = Object.assign(document.createElement("a"), { href: await addressOf(`v1/${path}`), download: `${id}.${suffix}` });
    link.click();
    URL.revokeObjectURL(link.href);
  },
  cancel: ({ id }) => call(`v1/jobs/${id}/cancel`, { method: "POST" }),
  delete: ({ id }) => confirm("Delete this job and its results?") && call(`v1/jobs/${id}`, { method: "DELETE" }),
};

function phaseOf({ status, progress: { done, total, bars } }) {
  if (status !== "running" || !total) return "";
  return bars.some((bar) => bar.phase === "warm-up") ? "warm-up" : `${Math.floor((100 * done) / total)}%`;
}

function rowOf(job) {
  const row = document.getElementById(job.id) ?? $("#job").content.firstElementChild.cloneNode(true);
  const isFinished = Boolean(job.finished_at), hasSucceeded = job.status === "succeeded";
  row.id = job.id;
  Object.assign(row.dataset, { status: job.status, kind: job.kind });
  const texts = {
    title: job.name ?? job.id.slice(0, 8),
    kind: job.kind === "sample" ? "" : job.kind,
    error: job.error?.detail ?? "",
    created: new Date(job.created_at).toLocaleString([], { dateStyle: "short", timeStyle: "medium" }),
    status: job.status,
    phase: phaseOf(job),
    seconds: job.seconds.toFixed(2),
  };
  for (const [name, text] of Object.entries(texts)) {
    if ($(`.${name}`, row).textContent !== text) $(`.${name}`, row).textContent = text;
  }
  $("progress", row).value = hasSucceeded ? 1 : job.progress.done / (job.progress.total || Infinity);
  const hasResult = hasSucceeded || (["sample", "batch"].includes(job.kind) && job.progress.done > 0);
  const shown = { report: hasResult, download: hasResult, cancel: !isFinished, delete: isFinished };
  for (const button of row.querySelectorAll("button")) button.hidden = !shown[button.dataset.action];
  return row;
}

async function refresh() {
  if (!gallery) {
    gallery = await json("v1/gallery");
    fields.example.replaceChildren(...gallery.map(({ name }) => new Option(name)));
    fields.example.value = "eight_schools";
    fields.example.onchange();
  }
  const page = await json(`v1/jobs?limit=25${cursor === null ? "" : `&cursor=${cursor}`}`);
  const rows = page.items.map(rowOf), old = [...$("#jobs").children];
  if (rows.length !== old.length || rows.some((row, at) => row !== old[at])) $("#jobs").replaceChildren(...rows);
  next = page.next;
  $("#list").hidden = !($("#empty").hidden = rows.length > 0);
  $("#older").hidden = next === null;
  $("#newest").hidden = cursor === null;
}

async function poll() {
  $("#offline").hidden = document.hidden || (await refresh().then(() => true, (error) => Boolean(error.isRefusal)));
}

fields.example.onchange = () => {
  fields.model.value = gallery[fields.example.selectedIndex].model;
  fields.file.value = "";
};
$("#run").onsubmit = (event) => {
  event.preventDefault();
  act(fields.go, run);
};
$("#login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.apiKey = event.target.elements.key.value;
  poll();
};
$("#jobs").onclick = ({ target }) => {
  const row = target.closest("tr");
  if (target.dataset.action) act(target, () => ACTIONS[target.dataset.action]({ id: row.id, kind: row.dataset.kind }));
};
$("#older").onclick = ({ target }) => act(target, () => (cursor = next));
$("#newest").onclick = ({ target }) => act(target, () => (cursor = null));

for (;;) {
  await poll();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
}

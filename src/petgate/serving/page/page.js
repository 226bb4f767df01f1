// The form and the result. Whatever came from a file or from the server is only ever set as text.

import { listModels, Problem, sendScan, useToken } from "./api.js";
import { element, fociOf, showTable } from "./foci.js";
import * as viewer from "./viewer.js";

const TASKS = {
  attenuation: { route: "v1/correct", verb: "Correct", scan: "Uncorrected PET", made: "corrected" },
  fepu: { route: "v1/label", verb: "Label", scan: "Corrected FDG PET", made: "labelled" },
};
const HEADINGS = {
  0: "The server cannot be reached",
  400: "This upload cannot be used",
  401: "The token is wrong",
  413: "This upload is too large",
  422: "The model refuses this scan",
  503: "The server cannot take this scan now",
};

const $ = (id) => document.getElementById(id);
const chosenTask = () => $("upload").elements.task.value;
let models = null;
let running = null;
// By task: the last result, which a look at the other task does not discard.
const results = {};
const SETTINGS = ["threshold", "min_volume_ml", "weight_kg", "height_cm", "sex"];

// The server sets commands between backticks.
const withCode = (text) => text.split("`").map((part, place) => (place % 2 ? element("code", part) : part));

function showProblem(problem) {
  // The server was not told the files' names.
  const detail = problem.message
    .replace(/\b(scan|ct)\.(zip|dcm|nii\.gz|nii)\b/, (called, field) => $(field).files[0]?.name ?? called)
    .replace("?allow_unvalidated=true", "“Accept an unvalidated scan”")
    .replace("?threshold", "“Threshold”")
    .replace("?min_volume_ml", "“Smallest focus”");
  $("problem").querySelector("h2").textContent = HEADINGS[problem.status] ?? "Something went wrong";
  $("problem")
    .querySelector("p")
    .replaceChildren(...withCode(problem.status === 401 ? "Ask whoever runs the server." : detail));
  $("problem").hidden = false;
  $("empty").hidden = true;
}

// No picture stays beside another scan's name or settings.
function clearOutput() {
  $("problem").hidden = $("result").hidden = true;
  $("empty").hidden = false;
  $("stage").textContent = "";
  viewer.clear();
}

async function refresh({ first = false, typed = false } = {}) {
  try {
    models = await listModels();
  } catch (problem) {
    if (problem.status === 401) [$("login").hidden, $("upload").hidden] = [false, true];
    if (problem.status === 401) $("token").focus();
    if (problem.status === 401 ? typed : first) showProblem(problem);
    return;
  }
  [$("login").hidden, $("upload").hidden] = [true, false];
  if (first)
    $("upload").elements.task.value =
      Object.keys(TASKS).find((task) => models.tasks[task].serving) ?? "attenuation";
  showTask();
}

function showTask() {
  if (!models) return;
  const task = chosenTask();
  const { serving, evidence, unavailable } = models.tasks[task];
  $("model").classList.toggle("unavailable", !serving);
  const words = serving
    ? `Model: ${serving.model} (${serving.recipe}), ${serving.promoted ? "the champion" : "unpromoted"}. ` +
      `Latest verdict: ${serving.verdict}. Its evidence is from ${evidence} scans.`
    : unavailable;
  $("model").replaceChildren(...withCode(words));
  $("scan-kind").textContent = TASKS[task].scan;
  $("run").textContent = TASKS[task].verb;
  $("for-labels").hidden = $("for-labels").disabled = task !== "fepu";
  $("no-ct").hidden = !$("ct").files.length;
}

function setStage(words, share) {
  $("stage").textContent = words;
  if (share === undefined) $("progress").removeAttribute("value");
  else $("progress").value = share;
}

// All that a result is made from, so that it can be made again with a reader's labels.
function newRequest() {
  const [task, scan] = [chosenTask(), $("scan").files[0]];
  const form = new FormData();
  form.append("scan", scan, "scan"); // its own name may be a patient's, and stays in the browser
  if (task === "fepu" && $("ct").files.length) form.append("ct", $("ct").files[0], "ct");
  const megabytes = (bytes) => `${Math.ceil(bytes / 2 ** 20).toLocaleString("en")} MiB`;
  const size = [...form.values()].reduce((sum, file) => sum + file.size, 0);
  if (size > models.max_upload_bytes) {
    throw new Problem(
      413,
      `It is ${megabytes(size)}, over the limit of ${megabytes(models.max_upload_bytes)}.`,
    );
  }
  const query = new URLSearchParams({ preview: true, allow_unvalidated: $("allow").checked });
  for (const name of task === "fepu" ? SETTINGS : []) if ($(name).value) query.set(name, $(name).value);
  return { task, name: scan.name, form, query, labels: new Map() };
}

async function send({ task, form, query, labels }, signal) {
  const relabel = [...labels].map(([number, label]) => ["relabel", `${number}=${label}`]);
  setStage("Sending the scan…", 0);
  return sendScan(`${TASKS[task].route}?${new URLSearchParams([...query, ...relabel])}`, form, {
    signal,
    sending: (share) =>
      share < 1 ? setStage("Sending the scan…", share) : setStage("Sent. Waiting for the model…"),
    receiving: (share) => setStage("Fetching the result…", share),
  });
}

function showResult(result, again = false) {
  const { task, name } = result.request;
  const { says, file, view, before, after } = result.reply;
  const notes = JSON.parse(says("Notes")).filter((note) => !note.startsWith("It is marked "));
  const { unpromoted, unvalidated, failed, loosened, edited } = view.reasons;
  const sentence = (text = "") => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
  const champion = says("Promotion") === "champion";
  const marks = [
    [unpromoted, "Unpromoted.", champion ? sentence(unpromoted) : "This model is not the champion."],
    [
      says("Verdict") !== "pass" || failed,
      "Not passed.",
      says("Verdict") === "pass" ? sentence(failed) : `The gate’s latest verdict on this model: ${says("Verdict")}.`,
    ],
    [loosened, "Loosened policy.", sentence(loosened)],
    [edited, "Edited.", sentence(edited)],
    [unvalidated, "Unvalidated.", `This scan is unlike those behind a model: ${unvalidated}.`],
    [says("Data") === "simulated", "Simulated scan.", "This is not a patient."],
    [
      says("Evidence") === "simulated",
      "Simulated evidence.",
      "The model has not been validated on patients.",
    ],
  ];
  $("marks").replaceChildren(
    ...marks.filter(([holds]) => holds).map(([, mark, why]) => element("li", element("b", mark), ` ${why}`)),
  );
  $("notes").replaceChildren(...notes.map((note) => element("li", ...withCode(note))));
  $("title").textContent = `${name}, ${TASKS[task].made}`;
  $("behind").textContent =
    `By ${says("Model")}, ${champion ? "the champion" : "unpromoted"}; latest verdict: ${says("Verdict")}. ` +
    `${view.shape.join("×")} voxels of ${view.spacing_mm.map((mm) => Number(mm.toPrecision(3))).join("×")} mm.`;
  for (const link of $("downloads").children) {
    const content = file(link.dataset.output);
    URL.revokeObjectURL(link.href);
    link.hidden = !content;
    if (content) link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    link.download = `${name.replace(/\.(nii(\.gz)?|zip|dcm)$/i, "")}-${TASKS[task].made}${link.dataset.ending}`;
  }
  $("legend").hidden = task !== "fepu";
  $("hint").textContent =
    "Move through slices with the wheel, or the arrow keys on the slider. Point at a voxel to read it.";
  if (task === "fepu") showLabels(result, again);
  else showCorrection(view, before, after);
  [$("result").hidden, $("empty").hidden] = [false, true];
}

function showCorrection(view, before, after) {
  const images = [
    ["Before: uncorrected", before],
    ["After: corrected", after],
  ];
  viewer.show(
    view,
    images.map(([title, voxels]) => ({ title, voxels, black: viewer.usualBlack(voxels) })),
    "coronal",
  );
  $("hint").prepend(
    element("b", "Each picture has its own grey scale. "),
    "Uncorrected values are not uptake. ",
  );
}

function showLabels({ request, reply: { view, before, after } }, again) {
  const pet = { voxels: before, black: 2 * view.summary.threshold_suv };
  const images = [
    { ...pet, title: "Before: PET" },
    { ...pet, title: "After: labelled", numbers: after, foci: fociOf(view) },
  ];
  if (again) viewer.update(images);
  else viewer.show(view, images, "projection");
  $("hint").append(" Click a focus in the table to go to it.");
  if (view.reference.length)
    $("hint").prepend(element("b", `Check that the cross lies in the ${view.summary.reference}. `));
  let { labels } = request;
  showTable(view, (number, label) => {
    labels = new Map([...labels, [number, label]]);
    run(() => ({ ...request, labels }), true);
  });
}

// A later run takes the place of one that is under way. Meanwhile the totals and the files are out of sight.
async function run(makeRequest, again) {
  running?.abort();
  const { signal } = (running = new AbortController());
  [$("inputs").disabled, $("working").hidden, $("problem").hidden] = [true, false, true];
  $("result").ariaBusy = "true";
  const start = Date.now();
  const clock = setInterval(
    () => ($("elapsed").textContent = `${Math.round((Date.now() - start) / 1000)} s`),
    1000,
  );
  const task = chosenTask();
  try {
    const request = makeRequest();
    results[task] = { request, reply: await send(request, signal) };
    setStage(`Done in ${((Date.now() - start) / 1000).toFixed(1)} s.`);
  } catch (problem) {
    if (running.signal !== signal) return;
    setStage(signal.aborted ? "Cancelled." : "");
    if (!signal.aborted) showProblem(problem);
  } finally {
    clearInterval(clock);
  }
  [$("inputs").disabled, $("working").hidden, $("elapsed").textContent] = [false, true, ""];
  $("result").ariaBusy = "false";
  if (results[task]) showResult(results[task], again);
  if (!again) $(results[task] ? "title" : "run").focus();
  running = null;
  refresh();
}

$("upload").addEventListener("submit", (event) => {
  event.preventDefault();
  delete results[chosenTask()];
  clearOutput();
  $("kept").hidden = true;
  run(newRequest, false);
  $("stage").focus(); // not on Cancel, which a second Enter would press
});

let lastScan = null;
$("upload").addEventListener("change", ({ target }) => {
  if (target === $("scan")) {
    // A CT of another exam is refused by the server. An acceptance is given anew for each scan.
    $("kept").hidden = !(lastScan && ["ct", ...SETTINGS].some((id) => $(id).value));
    if (lastScan) $("allow").checked = false;
    lastScan = target.files[0] ?? lastScan;
  }
  if (target.name !== "task") delete results[chosenTask()];
  if (target !== $("allow") || !$("result").hidden) clearOutput();
  if (results[chosenTask()]) showResult(results[chosenTask()]);
  showTask();
});
$("no-ct").addEventListener("click", () => give($("ct"), new DataTransfer().files));
$("cancel").addEventListener("click", () => running.abort());
$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  useToken($("token").value.trim());
  $("token").value = "";
  clearOutput();
  refresh({ first: true, typed: true });
});

function give(input, files) {
  input.files = files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
  $("run").focus();
}

// A drop anywhere but on the CT's box is the scan; otherwise the browser would leave the page to open it.
const zoneOf = (event) => event.target.closest?.("#ct-drop") ?? $("scan-drop");
const highlight = (zone) =>
  document.querySelectorAll(".drop").forEach((one) => one.classList.toggle("over", one === zone));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  highlight(zoneOf(event));
});
document.addEventListener("dragleave", () => highlight(null));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  highlight(null);
  const { files, items } = event.dataTransfer;
  if (running || $("upload").hidden || !files.length) return;
  if (files.length > 1 || items[0].webkitGetAsEntry()?.isDirectory) {
    clearOutput();
    showProblem(new Problem(400, "Drop one file. For DICOM, zip the folder of the series first."));
  } else give(zoneOf(event).querySelector("input"), files);
});

refresh({ first: true });

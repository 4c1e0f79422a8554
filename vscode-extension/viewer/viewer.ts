// The page of the tensor viewer. It holds one slice at a time, and asks the server for every other.

import { byId, drawHeatMap, drawHistogram, drawNumbers, element } from "./drawing";
import type { Axes, FromPage, Landmark, Shown, SliceQuestion, TensorSlice, ToPage, ViewedTensors } from "./messages";

declare function acquireVsCodeApi(): { postMessage(message: FromPage): void };

const LANDMARKS: Landmark[] = ["firstNan", "firstInf", "largest"];
const ARROWS: Record<string, [number, number]> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

const editor = acquireVsCodeApi();
const siteList = byId<HTMLSelectElement>("site");
const tensorList = byId<HTMLSelectElement>("tensor");
const shownList = byId<HTMLSelectElement>("shown");
const executionField = byId<HTMLInputElement>("execution");
const logarithmicBox = byId<HTMLInputElement>("logarithmic");
const unsignedBox = byId<HTMLInputElement>("unsigned");

let viewed: ViewedTensors | undefined;
let question: SliceQuestion | undefined;
let slice: TensorSlice | undefined;
/** The question that the server is working on. A later one waits for its answer, and replaces any between them. */
let asked: SliceQuestion | undefined;

function ask(changes: Partial<SliceQuestion> = {}): void {
  if (!question) return;
  question = { ...question, ...changes };
  if (asked) return;
  asked = question;
  editor.postMessage({ kind: "slice", question });
}

/** Returns whether an answer is to the latest question. If it is not, that one is asked now. */
function takeAnswer(): boolean {
  const isLatest = asked === question;
  asked = undefined;
  if (!isLatest) ask();
  return isLatest;
}

function run(site: number | null, execution: number): void {
  document.body.classList.add("is-running");
  editor.postMessage({ kind: "run", site, execution });
}

function showSite({ sites, site, execution, function: name }: ViewedTensors): void {
  document.body.classList.remove("is-running");
  const ofFunction = new Option(`arguments and results of @${name}`, "");
  siteList.replaceChildren(ofFunction, ...sites.map((each) => new Option(each.name, String(each.site))));
  siteList.value = String(site ?? "");
  const executions = sites.find((each) => each.site === site)?.executions ?? 1;
  byId("execution-label").hidden = executions === 1;
  executionField.max = String(executions - 1);
  executionField.value = String(execution);
}

function showTensors(next: ViewedTensors): void {
  const isRerun = viewed && viewed.view !== next.view && viewed.site === next.site && viewed.chosen === next.chosen;
  const keepsPlace = isRerun && document.body.matches(".is-running") && sameNames(viewed, next);
  viewed = next;
  showSite(next);
  tensorList.replaceChildren(...next.tensors.map(({ name }, number) => new Option(name, String(number))));
  byId("data").textContent = `${next.data} data`;
  byId("data").className = next.data;
  if (keepsPlace && question && (question.shown === "values" || next.tensors[question.tensor]?.hasReference)) {
    question = { ...question, view: next.view };
    showChoice();
  } else {
    chooseTensor(next.chosen);
  }
}

function sameNames(...views: (ViewedTensors | undefined)[]): boolean {
  return new Set(views.map((view) => JSON.stringify(view?.tensors.map(({ name }) => name)))).size === 1;
}

function chooseTensor(tensor: number): void {
  if (!viewed) return;
  const shown = viewed.tensors[tensor]?.hasReference ? (question?.shown ?? "difference") : "values";
  question = { view: viewed.view, tensor, shown };
  showChoice();
}

function showChoice(): void {
  if (!viewed || !question) return;
  const tensor = viewed.tensors[question.tensor];
  tensorList.value = String(question.tensor);
  shownList.value = question.shown;
  shownList.hidden = !tensor?.hasReference;
  byId("unsigned-label").hidden = !tensor?.isSignless;
  byId("notes").textContent = [`Computed by ${viewed.backend}.`, ...viewed.notes, ...(tensor?.notes ?? [])].join(" ");
  ask();
}

function showSlice(): void {
  if (!slice || !question) return;
  const { pictures, figures } = slice;
  showAge(
    slice.isOld
      ? "These values are old: the program, its inputs or its settings have changed, or it was closed."
      : undefined,
  );
  byId("summary").textContent = slice.summary;
  logarithmicBox.checked = slice.isLogarithmic;
  unsignedBox.checked = slice.isUnsigned;
  byId("pictures").hidden = !pictures;
  if (!pictures) return;
  question = { ...question, axes: pictures.axes, index: pictures.index };
  for (const landmark of LANDMARKS) byId(landmark).hidden = !figures[landmark];
  byId("element").textContent = `= ${pictures.element}`;
  showPlace(pictures.axes, pictures.index);
  drawHeatMap(pictures, along(pictures.axes, shape(), 1));
  drawNumbers(pictures, along(pictures.axes, pictures.index, 0), moveTo);
  drawHistogram(pictures);
}

function showAge(whyOld: string | undefined): void {
  byId("old").hidden = !whyOld;
  byId("why-old").textContent = whyOld ?? "";
  document.body.classList.toggle("is-old", Boolean(whyOld));
}

/** Shows for each dimension its index, and whether it runs along the rows or the columns. */
function showPlace(axes: Axes, index: number[]): void {
  const place = byId("place");
  // The controls stay while they fit, so that one which is in use keeps the focus.
  if (place.children.length !== index.length) place.replaceChildren(...index.map((_, axis) => controlsOf(axis)));
  index.forEach((at, axis) => {
    const field = place.querySelectorAll("input")[axis]!;
    field.max = String(shape()[axis]! - 1);
    field.value = String(at);
    const role = place.querySelectorAll("select")[axis]!;
    role.value = String(axes.indexOf(axis));
    role.disabled = index.length < 2;
  });
}

function controlsOf(axis: number): HTMLElement {
  const fixed = new Option("fixed", "-1");
  fixed.disabled = true; // A dimension becomes fixed when another takes its place.
  const role = element("select", new Option("row", "0"), new Option("column", "1"), fixed);
  role.ariaLabel = `Role of dimension ${axis}`;
  role.onchange = () => {
    const axes: Axes = [...(question?.axes ?? [null, null])];
    const side = Number(role.value);
    if (axes[1 - side] === axis) axes[1 - side] = axes[side] ?? null;
    axes[side] = axis;
    ask({ axes });
  };
  const field = element("input");
  Object.assign(field, { type: "number", min: "0", ariaLabel: `Index along dimension ${axis}` });
  field.onchange = () => ask({ index: withIndex(question?.index ?? [], axis, Number(field.value)) });
  return element("label", role, field);
}

function shape(): number[] {
  return viewed?.tensors[question?.tensor ?? 0]?.shape ?? [];
}

function along(axes: Axes, values: number[], missing: number): number[] {
  return axes.map((axis) => (axis === null ? missing : values[axis]!));
}

function withIndex(index: number[], axis: number | null, wanted: number): number[] {
  return index.map((at, each) => (each === axis ? Math.max(0, Math.min(Math.floor(wanted), shape()[each]! - 1)) : at));
}

function moveTo(row: number, column: number): void {
  const { axes, index } = question ?? {};
  if (axes && index) ask({ index: withIndex(withIndex(index, axes[0], row), axes[1], column) });
}

function receive(message: ToPage): void {
  switch (message.kind) {
    case "tensors":
      return showTensors(message.viewed);
    case "runFailed":
      return viewed && showSite(viewed);
    case "changed":
      return ask();
    case "slice":
      if (!takeAnswer()) return;
      slice = message.slice;
      return showSlice();
    case "problem":
      if (!takeAnswer()) return;
      slice = undefined;
      byId("pictures").hidden = true;
      byId("summary").textContent = "";
      return showAge(`Nothing is shown: ${message.text}.`);
  }
}

siteList.onchange = () => run(siteList.value ? Number(siteList.value) : null, 0);
executionField.onchange = () =>
  executionField.reportValidity() && run(viewed?.site ?? null, Number(executionField.value));
byId("run-again").onclick = () => viewed && run(viewed.site, viewed.execution);
tensorList.onchange = () => chooseTensor(Number(tensorList.value));
shownList.onchange = () => ask({ shown: shownList.value as Shown });
logarithmicBox.onchange = () => ask({ isLogarithmic: logarithmicBox.checked });
unsignedBox.onchange = () => ask({ isUnsigned: unsignedBox.checked });
for (const landmark of LANDMARKS) byId(landmark).onclick = () => ask({ index: slice?.figures[landmark] ?? undefined });

byId("frame").onclick = ({ offsetX, offsetY }) => {
  const heatMap = slice?.pictures?.heatMap;
  if (!heatMap) return;
  const { clientWidth, clientHeight } = byId("frame");
  moveTo(
    (offsetY / clientHeight) * heatMap.rows * heatMap.cellRows,
    (offsetX / clientWidth) * heatMap.columns * heatMap.cellColumns,
  );
};
byId("frame").onkeydown = (event) => {
  const arrow = ARROWS[event.key];
  if (!arrow || !question?.axes || !question.index) return;
  event.preventDefault();
  const [row, column] = along(question.axes, question.index, 0);
  moveTo(row! + arrow[0], column! + arrow[1]);
};

// The editor names its theme in a class of the body.
let theme = "";
new MutationObserver(() => {
  const current = [...document.body.classList].filter((name) => name.startsWith("vscode-")).join();
  if (current !== theme && !asked) showSlice();
  theme = current;
}).observe(document.body, { attributeFilter: ["class"] });
addEventListener("message", ({ data }) => receive(data));
editor.postMessage({ kind: "loaded" });

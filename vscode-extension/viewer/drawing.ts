// Draws a slice: its heat map, its numbers and its tensor's histogram. Text is only ever set as text.

import type { SlicePictures } from "./messages";

type Colour = [number, number, number];

// The levels of `operations/tensor_slices.py`. No scale has the colour of a mark.
const TOP_LEVEL = 250;
const MARKS: { name: string; colour: Colour }[] = [
  { name: "NaN", colour: [255, 0, 200] },
  { name: "Inf", colour: [255, 230, 0] },
  { name: "-Inf", colour: [0, 220, 110] },
  { name: "padding", colour: [128, 128, 128] },
];
const NEGATIVE: Colour = [50, 130, 230];
const POSITIVE: Colour = [230, 100, 40];
const ZERO: Record<"light" | "dark", Colour> = { light: [246, 246, 246], dark: [34, 34, 38] };
const LEAST_HEIGHT = 24;
const GREATEST_HEIGHT = 220;

export function byId<Type extends HTMLElement = HTMLElement>(id: string): Type {
  return document.getElementById(id) as Type;
}

export function element<Name extends keyof HTMLElementTagNameMap>(name: Name, ...children: (Node | string)[]) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function colourOf(level: number, isDiverging: boolean): Colour {
  const mark = MARKS[level - TOP_LEVEL - 1];
  if (mark) return mark.colour;
  const isLight = document.body.matches(".vscode-light, .vscode-high-contrast-light");
  const share = isDiverging ? (2 * level) / TOP_LEVEL - 1 : level / TOP_LEVEL;
  const end = isDiverging && share > 0 ? POSITIVE : NEGATIVE;
  return ZERO[isLight ? "light" : "dark"].map((start, at) => start + Math.abs(share) * (end[at]! - start)) as Colour;
}

function tint(target: HTMLElement, [red, green, blue]: Colour): void {
  target.style.background = `rgb(${red} ${green} ${blue})`;
  target.style.color = 0.3 * red + 0.59 * green + 0.11 * blue > 120 ? "black" : "white";
}

function paint(canvas: HTMLCanvasElement, levels: number[], width: number, isDiverging: boolean): void {
  canvas.width = width;
  canvas.height = levels.length / width;
  const palette = Array.from({ length: 256 }, (_, level) => [...colourOf(level, isDiverging), 255]);
  const image = new ImageData(canvas.width, canvas.height);
  levels.forEach((level, cell) => image.data.set(palette[level]!, 4 * cell));
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

export function drawHeatMap({ heatMap, isDiverging, numbers, scaleLabels }: SlicePictures, extent: number[]): void {
  const levels = Array.from(atob(heatMap.levels), (character) => character.charCodeAt(0));
  paint(byId("heat"), levels, heatMap.columns, isDiverging);
  const frame = byId("frame");
  const withSquareCells = (frame.clientWidth * heatMap.rows) / heatMap.columns;
  frame.style.height = `${Math.max(LEAST_HEIGHT, heatMap.rows, Math.min(withSquareCells, GREATEST_HEIGHT))}px`;

  const share = (count: number, whole: number) => `${(100 * count) / whole}%`;
  const [height, width] = [heatMap.rows * heatMap.cellRows, heatMap.columns * heatMap.cellColumns];
  Object.assign(byId("window").style, {
    top: share(numbers.rows[0]!, height),
    height: share(numbers.rows.length, height),
    left: share(numbers.columns[0]!, width),
    width: share(numbers.columns.length, width),
  });

  paint(byId("colours"), [...Array(TOP_LEVEL + 1).keys()], TOP_LEVEL + 1, isDiverging);
  byId("scale").hidden = scaleLabels.length === 0;
  byId("scale-labels").replaceChildren(...scaleLabels.map((label) => element("span", label)));
  const present = MARKS.filter((_, at) => levels.includes(TOP_LEVEL + 1 + at));
  byId("marks").replaceChildren(
    ...present.map(({ name, colour }) => {
      const swatch = element("span", name);
      tint(swatch, colour);
      return swatch;
    }),
  );
  const cell = `; each cell shows a NaN or the largest of ${heatMap.cellRows} × ${heatMap.cellColumns}`;
  byId("extent").textContent = extent.join(" × ") + (heatMap.cellRows * heatMap.cellColumns > 1 ? cell : "");
}

export function drawNumbers(
  { numbers, isDiverging }: SlicePictures,
  [chosenRow, chosenColumn]: number[],
  choose: (row: number, column: number) => void,
): void {
  const heading = element("tr", element("th"), ...numbers.columns.map((column) => element("th", String(column))));
  const rows = numbers.rows.map((row, y) => {
    const cells = numbers.columns.map((column, x) => {
      const cell = element("td", numbers.texts[y]![x]!);
      const level = numbers.levels[y]![x]!;
      tint(cell, colourOf(level, isDiverging));
      cell.classList.toggle("marked", level > TOP_LEVEL);
      cell.classList.toggle("chosen", row === chosenRow && column === chosenColumn);
      cell.onclick = () => choose(row, column);
      return cell;
    });
    return element("tr", element("th", String(row)), ...cells);
  });
  byId("numbers").replaceChildren(heading, ...rows);
}

export function drawHistogram({ histogram }: SlicePictures): void {
  byId("distribution").hidden = histogram.length < 2; // The figures say all about a constant.
  const tallest = Math.max(...histogram.map(({ count }) => count));
  const caption = `The finite elements of the whole tensor. The tallest bar has ${tallest}.`;
  byId("bar").textContent = caption;
  const columns = histogram.map(({ count, low, high }) => {
    const bar = element("div");
    bar.style.height = count ? `max(2px, ${(100 * count) / tallest}%)` : "0";
    const column = element("div", bar);
    column.onmouseenter = () => (byId("bar").textContent = `${count} from ${low} to ${high}`);
    column.onmouseleave = () => (byId("bar").textContent = caption);
    return column;
  });
  byId("histogram").replaceChildren(...columns);
  const middle = histogram.length % 2 ? undefined : histogram[histogram.length / 2]?.low;
  const labels = [histogram[0]?.low, middle, histogram.at(-1)?.high];
  byId("histogram-labels").replaceChildren(...labels.map((label) => element("span", label ?? "")));
}

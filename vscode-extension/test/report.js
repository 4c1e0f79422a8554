// Uses a report in a real browser. Arguments: the browser, the address of the page, and a folder for screenshots.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const puppeteer = require("puppeteer-core");

const [name, address, pictures] = process.argv.slice(2);
const BROWSERS = {
  chromium: { browser: "chrome", args: ["--no-sandbox", "--disable-background-networking"] },
  "firefox-esr": { browser: "firefox" },
};
const LABEL_PIXELS = 12;
const PLOTTED = {
  "Error along the program": /Relative error: \d/,
  Roofline: /Intensity: [\d.]+ FLOP per byte\nRate alone: [\d.]+ GFLOP\/s/,
  "Live transient memory": /Live transient memory: [\d.]+ \w*B/,
  Timeline: /Start: .*\nTime on thread \d+: /,
  "Dependency graph": /Work: .*FLOP\nCritical path: /,
};

const columnOf = (page, heading) =>
  page.$$eval("#sites th", (cells, heading) => cells.findIndex((cell) => cell.textContent === heading), heading);

async function sortsByValue(page, heading, descends) {
  const column = (await columnOf(page, heading)) + 1;
  await page.click(`#sites th:nth-child(${column}) button`);
  const texts = await page.$$eval(`#sites td:nth-child(${column})`, (cells) => cells.map((cell) => cell.dataset.n));
  const figures = texts.filter((text) => text !== "").map(Number);
  assert.ok(new Set(figures).size > 2);
  assert.deepEqual(
    figures,
    [...figures].sort((a, b) => (descends ? b - a : a - b)),
  );
}

// Returns the last mark that needs no sideways scrolling, in whichever width of the picture is shown.
const lastMarkOf = (page, picture) =>
  page.evaluateHandle((picture) => {
    const marks = [...document.querySelectorAll(`svg[aria-label='${picture}'] g[data-site]`)];
    return marks.findLast((mark) => {
      const { width, right } = mark.getBoundingClientRect();
      return width > 2 && right < innerWidth - 40;
    });
  }, picture);

// Each mark is put at the foot of the window, where a tooltip below it would be off the screen.
async function tooltipsNameWhatIsPlotted(page) {
  for (const [picture, label] of Object.entries(PLOTTED)) {
    const mark = await lastMarkOf(page, picture);
    await mark.evaluate((element) => element.scrollIntoView({ block: "end" }));
    await mark.hover();
    const { text, isOnScreen } = await page.$eval("#tip", (tip) => {
      const { left, top, right, bottom } = tip.getBoundingClientRect();
      const isOnScreen = !tip.hidden && left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
      return { text: tip.textContent, isOnScreen };
    });
    assert.match(text, label);
    assert.ok(isOnScreen, picture);
    await mark.click();
    assert.ok(text.includes(`line ${await page.$eval("tr.chosen", (row) => row.dataset.line)}`), text);
  }
}

async function isReadable(page) {
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  const cutOff = await page.$$eval("td", (cells) =>
    cells.filter((cell) => cell.scrollWidth > cell.clientWidth + 1).map((cell) => cell.textContent),
  );
  assert.deepEqual(cutOff, []);
  const scales = await page.$$eval("svg[role=img]", (pictures) =>
    pictures.map((svg) => svg.getBoundingClientRect().width / svg.viewBox.baseVal.width).filter(Boolean),
  );
  assert.equal(scales.length, Object.keys(PLOTTED).length);
  assert.ok(Math.min(...scales) * LABEL_PIXELS >= 10, `${scales}`);
}

async function filtered(page, text) {
  await page.$eval("#filter", (input) => (input.value = ""));
  await page.type("#filter", text);
  return page.$$eval("#sites tbody tr:not([hidden])", (rows) => rows.map((row) => row.dataset.line));
}

async function use(page) {
  const faults = [];
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => /^https?:/.test(request.url()) && faults.push(request.url()));
  await page.setViewport({ width: 1400, height: 760 });
  await page.goto(address);
  for (const value of pictures && name === "chromium" ? ["dark", "light"] : []) {
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
    await page.screenshot({ path: `${pictures}/report-${value}.png`, fullPage: true });
  }

  await isReadable(page);
  await sortsByValue(page, "Rate", true);
  await sortsByValue(page, "Work", true);
  await sortsByValue(page, "Line", false);

  await tooltipsNameWhatIsPlotted(page);

  const matches = () => page.$eval("#matches", (output) => output.textContent);
  const [line] = await filtered(page, "softmax");
  assert.match(await matches(), /^2 of \d+ sites$/);
  assert.ok((await filtered(page, line)).includes(line));
  assert.deepEqual(await filtered(page, `line ${line}`), [line]);
  assert.equal((await filtered(page, "norm")).length, 4);
  await filtered(page, "!");
  assert.equal(await matches(), "No site matches.");

  for (const width of [900, 380]) {
    await page.setViewport({ width, height: 760 });
    await isReadable(page);
  }
  await tooltipsNameWhatIsPlotted(page);
  assert.deepEqual(faults, []);
}

(async () => {
  const executablePath = execFileSync("which", [name]).toString().trim();
  const browser = await puppeteer.launch({ executablePath, ...BROWSERS[name] });
  try {
    await use(await browser.newPage());
  } finally {
    await browser.close();
  }
})();

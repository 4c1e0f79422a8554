// Uses a report in a real browser. Arguments: the browser, the address of the page, and a folder for screenshots.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const puppeteer = require("puppeteer-core");

const [name, address, pictures] = process.argv.slice(2);
const BROWSERS = {
  chromium: { browser: "chrome", args: ["--no-sandbox", "--disable-background-networking"] },
  "firefox-esr": { browser: "firefox" },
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

  assert.equal((await page.$$("svg[role=img]")).length, 5);
  await sortsByValue(page, "Rate", true);
  await sortsByValue(page, "Work", true);
  await sortsByValue(page, "Line", false);

  for (const picture of ["Dependency graph", "Error along the program"]) {
    const mark = await page.$(`svg[aria-label='${picture}'] g[data-site]`);
    await mark.hover();
    const tip = await page.$eval("#tip", (element) => element.textContent);
    await mark.click();
    assert.ok(tip.includes(`line ${await page.$eval("tr.chosen", (row) => row.dataset.line)}`), tip);
  }

  const matches = () => page.$eval("#matches", (output) => output.textContent);
  await page.type("#filter", "softmax");
  assert.match(await matches(), /^2 of \d+ sites$/);
  await page.type("#filter", "!");
  assert.equal(await matches(), "No site has such a name.");

  await page.setViewport({ width: 500, height: 760 });
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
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

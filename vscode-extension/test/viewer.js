// Uses the tensor viewer's page in a real browser, with the real server behind it and this script for the extension.
// Arguments: the browser, a program, its reference, and a folder for screenshots.
const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { readFileSync, writeFileSync } = require("node:fs");
const { pathToFileURL } = require("node:url");
const puppeteer = require("puppeteer-core");
const { createMessageConnection } = require("vscode-jsonrpc/node");

const [name, program, reference, pictures] = process.argv.slice(2);
const BROWSERS = {
  chromium: { browser: "chrome", args: ["--no-sandbox", "--disable-background-networking"] },
  "firefox-esr": { browser: "firefox" },
};
const uri = pathToFileURL(program).href;

/** Compares the program with its reference, and returns the function that views a site. */
async function compare(server) {
  const initializationOptions = { extension: true, trusted: true, threads: 1 };
  await server.sendRequest("initialize", { processId: process.pid, capabilities: {}, initializationOptions });
  const textDocument = { uri, languageId: "mlir", version: 1, text: readFileSync(program, "utf8") };
  await server.sendNotification("textDocument/didOpen", { textDocument });
  const execute = (command, options) =>
    server.sendRequest("workspace/executeCommand", { command, arguments: [{ uri, ...options }] });
  await execute("dispatchlens.findDrift", { against: reference });
  return (site) => execute("dispatchlens.viewTensors", { site });
}

async function openPage(page, server, view) {
  const post = (message) => page.evaluate((message) => postMessage(message, "*"), message);
  await page.exposeFunction("toExtension", async ({ kind, question, site = 0 }) => {
    if (kind !== "slice") return post({ kind: "tensors", viewed: await view(site) });
    return post({ kind, slice: await server.sendRequest("dispatchlens/tensorSlice", { uri, ...question }) });
  });
  await page.evaluateOnNewDocument(() => {
    window.acquireVsCodeApi = () => ({ postMessage: (message) => window.toExtension(message) });
  });
  const html = readFileSync(`${__dirname}/../viewer/viewer.html`, "utf8")
    .replaceAll("{{source}}", "file:")
    .replaceAll("{{nonce}}", "test")
    .replaceAll("{{built}}", pathToFileURL(`${__dirname}/../dist`).href);
  writeFileSync(`${program}.html`, html.replace("<body>", '<body class="vscode-light">'));
  await page.setViewport({ width: 620, height: 760 });
  await page.goto(`${uri}.html`);
}

async function use(page) {
  const textOf = (selector) => page.$eval(selector, (element) => element.textContent);
  const index = () => page.$$eval("#place input", (fields) => fields.map((field) => Number(field.value)));
  const heatMap = () => page.$eval("#heat", ({ width, height }) => [height, width]);
  /** Does something, and returns the chosen element once the numbers have been drawn anew. */
  async function elementAfter(action) {
    await page.$eval("#numbers", (table) => table.replaceChildren());
    await action();
    await page.waitForSelector("td.chosen");
    return Number((await textOf("#element")).slice(1));
  }

  await page.waitForSelector("td.chosen");
  assert.ok((await textOf("#notes")).includes(reference), "a name stays text");
  const difference = Number((await textOf("#element")).slice(1));
  if (pictures) await page.screenshot({ path: `${pictures}/difference-${name}.png` });
  const theirs = await elementAfter(() => page.select("#shown", "reference"));
  const ours = await elementAfter(() => page.select("#shown", "values"));
  assert.ok(difference > 1 && Math.abs(ours - theirs - difference) < 1e-5, `${ours} - ${theirs} = ${difference}`);

  await page.hover("#histogram > div");
  assert.match(await textOf("#bar"), /^\d+ from 0\.05\d* to 0\.\d+$/);

  assert.deepEqual(await heatMap(), [16, 32]);
  assert.equal(await elementAfter(() => page.select("#place select", "1")), ours);
  assert.deepEqual(await heatMap(), [32, 16]);
  const { x, y, height } = await (await page.$("#frame")).boundingBox();
  await elementAfter(() => page.mouse.click(x + 2, y + height - 2));
  assert.deepEqual(await index(), [0, 31]);
  await elementAfter(() => page.keyboard.press("ArrowRight"));
  assert.deepEqual(await index(), [1, 31]);
  assert.equal(await elementAfter(() => page.click("#largest")), ours);

  const corner = () => page.$eval("#colours", (canvas) => canvas.getContext("2d").getImageData(0, 0, 1, 1).data[0]);
  assert.ok((await corner()) > 200);
  await elementAfter(() => page.evaluate(() => document.body.classList.replace("vscode-light", "vscode-dark")));
  assert.ok((await corner()) < 50);

  await elementAfter(() => page.select("#site", "2"));
  assert.deepEqual(await heatMap(), [16, 8]);
  await page.setViewport({ width: 340, height: 760 });
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
}

(async () => {
  const child = spawn("dispatchlens", ["serve"], { stdio: ["pipe", "pipe", "inherit"] });
  const server = createMessageConnection(child.stdout, child.stdin);
  server.listen();
  const executablePath = execFileSync("which", [name]).toString().trim();
  const browser = await puppeteer.launch({ executablePath, ...BROWSERS[name] });
  try {
    const page = await browser.newPage();
    const faults = [];
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.message));
    await openPage(page, server, await compare(server));
    await use(page);
    assert.deepEqual(faults, []);
  } finally {
    child.stdin.end();
    await browser.close();
  }
})();

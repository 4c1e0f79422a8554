// Uses the packaged extension in code-server, as a user would.
// Arguments: the address of code-server, the workspace, the scenario, and a folder for screenshots.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { readFileSync } = require("node:fs");
const { chromium } = require("playwright-core");
const { lookAtValues } = require("./values");

const [address, folder, scenario, pictures] = process.argv.slice(2);

async function open(page, name) {
  const payload = JSON.stringify([["openFile", `vscode-remote://${new URL(address).host}${folder}/${name}`]]);
  await page.goto(`${address}/?folder=${encodeURIComponent(folder)}&payload=${encodeURIComponent(payload)}`);
  await page.locator(".view-line").first().waitFor();
}

async function palette(page, text) {
  await page.keyboard.press("F1");
  await page.locator(".quick-input-box input").fill(text);
  await page.locator(".quick-input-list .monaco-list-row").first().waitFor();
  await page.waitForTimeout(400);
  await page.keyboard.press("Enter");
}

const command = (page, title) => palette(page, `>Dispatch Lens: ${title}`);
const toast = (page, text) => page.locator(".notification-list-item", { hasText: text });
const lens = (page, text) => page.locator(".codelens-decoration a:visible", { hasText: text }).nth(1);
const problems = (page, count) =>
  page.locator('[id="status.problems"]', { hasText: count ? new RegExp(`0\\s+0\\s+${count}\\s*$`) : /^\s*0\s+0\s*$/ });
const ranked = (page, text) => page.locator(".customview-tree .monaco-list-row", { hasText: text }).first();
const inExplorer = (page, name) => page.locator(".explorer-folders-view .monaco-list-row", { hasText: name }).first();
const shownLine = (page, text) => page.locator(".view-line", { hasText: text }).first();
const webview = (page) => page.frameLocator("iframe.webview").frameLocator("#active-frame");
const picture = async (page, name) => pictures && (await page.screenshot({ path: `${pictures}/${name}.png` }));

/** A model opens from the explorer as text that has costs and cannot be edited. */
async function openModel(page) {
  await inExplorer(page, "classifier.onnx").click();
  await page.locator(".tab.active", { hasText: "classifier.onnx.mlir" }).waitFor();
  await shownLine(page, /torch\.operator.*FLOP.*head.*onnx\.MatMul/).waitFor();
  assert.equal(await page.locator(".tab", { hasText: "classifier.onnx" }).count(), 1);
  await picture(page, "model");
  await palette(page, ":1");
  await page.keyboard.type("x");
  await page.locator(".monaco-editor-overlaymessage", { hasText: "read-only" }).waitFor();
}

/** An input program gets costs without a command, and IREE's error after a slip. */
async function editInputProgram(page) {
  await inExplorer(page, "scale.mlir").click();
  await shownLine(page, /arith\.mulf.*8.FLOP/).waitFor();
  await page.locator(".codelens-decoration a", { hasText: "1 dispatch" }).waitFor();
  await palette(page, ":4:22");
  await page.keyboard.press("Delete");
  await page.keyboard.type("i");
  await page.keyboard.press("Escape");
  await page.locator(".squiggly-error").first().waitFor();
  await page.keyboard.press("Backspace");
  await page.keyboard.type("f");
  await page.keyboard.press("Escape");
  await shownLine(page, /arith\.mulf.*8.FLOP/).waitFor();
  await picture(page, "live");
}

/** The lens optimizes a program whose weights are missing, says so, and opens the table of trials. */
async function optimizeFromLens(page) {
  await inExplorer(page, "scale.stream.mlir").click();
  await page.locator(".tab.active", { hasText: "scale.stream.mlir" }).waitFor();
  await palette(page, ":40");
  await page.locator(".codelens-decoration a:visible", { hasText: "Optimize" }).click();
  await page.locator(".tab.active", { hasText: "trials.txt" }).waitFor({ timeout: 180_000 });
  await shownLine(page, /checked.on.synthetic.weights.only/).waitFor();
  await toast(page, "synthetic inputs and weights").waitFor();
  await picture(page, "optimize");
}

const scenarios = {
  async main(page) {
    await open(page, "transformer.stream.mlir");
    await page.locator(".codelens-decoration a", { hasText: "dispatch sites" }).waitFor();
    await page.locator(".pane-header", { hasText: "Dispatches" }).click();
    await page.locator(".pane-header", { hasText: "examples" }).click();
    await ranked(page, "MFLOP").waitFor();
    await command(page, "Run Function");
    await toast(page, "a call").waitFor();
    await ranked(page, /[µm]s/).click();
    await page
      .locator(".view-line", { hasText: /stream\.cmd\.dispatch.*MFLOP/ })
      .first()
      .waitFor();
    await page.locator(".squiggly-info").first().waitFor();
    await palette(page, ">Notifications: Clear All Notifications");
    await palette(page, ">Go to Next Problem in Files (Error, Warning, Info)");
    await page.keyboard.press("Escape");
    await palette(page, ">Show or Focus Hover");
    await page.locator(".monaco-hover", { hasText: /synthetic data.*FLOP\/B/s }).waitFor();
    if (pictures) await page.screenshot({ path: `${pictures}/editor.png` });
    await page.keyboard.press("Escape");

    await command(page, "Clear Results");
    await problems(page, 0).waitFor();
    await lens(page, "Run dispatch").click();
    await problems(page, 1).waitFor();
    await command(page, "Trace Workgroups");
    await problems(page, 29).waitFor();
    await lens(page, "Generate benchmark").click();
    await page.locator(".tab.active", { hasText: "_benchmark.mlir" }).waitFor();
    await page.locator(".tab", { hasText: "transformer.stream.mlir" }).click();

    await command(page, "Open Report");
    const report = page.frameLocator("iframe.webview").frameLocator("#active-frame");
    const row = report.locator("#sites tbody tr").nth(5);
    const line = await row.getAttribute("data-line");
    await row.locator("td").first().click();
    await page.locator(".statusbar-item", { hasText: `Ln ${line},` }).waitFor();
    if (pictures) await page.screenshot({ path: `${pictures}/webview.png` });

    // The report may take the keyboard back at any moment, so the lines are added with a command.
    await palette(page, ":1");
    for (let count = 0; count < 5; count++) await palette(page, ">Insert Line Above");
    await report.locator("#old").waitFor();
    await row.locator("td").first().click();
    await page.locator(".statusbar-item", { hasText: `Ln ${Number(line) + 5},` }).waitFor();
    await command(page, "Open Report");
    await page.locator(".tab", { hasText: "Report: " }).waitFor();
    assert.equal(await page.locator(".tab", { hasText: "Report" }).count(), 1);
    await palette(page, ">File: Save All Files");

    await open(page, "dynamic.stream.mlir");
    await page.locator(".codelens-decoration a", { hasText: "3 dispatch sites" }).waitFor();
    await command(page, "Run Function");
    await page.locator(".quick-input-title", { hasText: "n×64×f32" }).waitFor();
    await page.keyboard.type("40");
    await page.keyboard.press("Enter");
    await toast(page, "a call").waitFor();
    await command(page, "Set Inputs");
    await page.locator(".quick-input-title", { hasText: "n×64×f32" }).waitFor();
    await page.locator(".quick-input-box input").fill("40x65xf32");
    await page.keyboard.press("Enter");
    await page.locator(".quick-input-message", { hasText: "65" }).waitFor();
    await page.keyboard.press("Escape");
    await problems(page, 3).waitFor();

    await open(page, "hidden_nan.stream.mlir");
    await page.locator(".codelens-decoration a", { hasText: "3 dispatch sites" }).waitFor();
    await command(page, "Find NaNs and Memory Faults");
    await toast(page, "first-nan at line").waitFor();
    await lookAtValues(page, palette, readFileSync(`${folder}/hidden_nan.stream.mlir`, "utf8"), pictures);
  },

  async panes(page) {
    const text = readFileSync(`${folder}/hidden_nan.stream.mlir`, "utf8").split("\n");
    const sites = text.flatMap((line, index) => (line.includes("stream.cmd.dispatch") ? [index + 1] : []));
    await open(page, "hidden_nan.stream.mlir");
    await page.locator(".codelens-decoration a", { hasText: "3 dispatch sites" }).waitFor();
    await page.locator(".pane-header", { hasText: "Dispatches" }).click();
    await palette(page, `:${sites[0]}`);
    await palette(page, ">View: Split Editor Right");
    await palette(page, `:${sites[2]}`);
    await command(page, "Run Dispatch or Selection");
    await ranked(page, new RegExp(`[nµm]s.*line ${sites[2]}`)).waitFor();
    await ranked(page, new RegExp(`not timed.*line ${sites[0]}`)).waitFor();

    await palette(page, `:${sites[0]}:9`);
    for (let count = 0; count < sites[1] - sites[0]; count++) await page.keyboard.press("Shift+Alt+ArrowDown");
    await page.locator(".statusbar-item", { hasText: "selections" }).waitFor();
    await command(page, "Run Dispatch or Selection");
    await problems(page, 3).waitFor();

    await palette(page, ">View: Close All Editors");
    await problems(page, 0).waitFor();
    await palette(page, "hidden_nan.stream.mlir");
    await problems(page, 3).waitFor();

    await command(page, "Find Where the Values Part");
    await page.locator(".quick-input-list .monaco-list-row", { hasText: /^hidden_nan\.mlir/ }).click();
    await toast(page, "Paired").waitFor();
    await ranked(page, "error ").waitFor();

    await command(page, "Optimize Function");
    await page.locator(".quick-input-title", { hasText: "How many seconds" }).waitFor();
    await page.keyboard.press("Enter");
    await page.locator(".editor-actions .codicon-debug-stop").click();
    await page.locator(".editor-actions .codicon-debug-stop").waitFor({ state: "hidden" });
    assert.equal(await toast(page, "stock IREE").count(), 0);

    await palette(page, ">View: Close All Editors");
    await palette(page, ">Notifications: Clear All Notifications");
    await openModel(page);
    await editInputProgram(page);
    await optimizeFromLens(page);
  },

  // The test has made the large file, and ends the server when this asks for it.
  async mishaps(page) {
    await open(page, "hidden_nan.stream.mlir");
    await page.locator(".codelens-decoration a", { hasText: "3 dispatch sites" }).waitFor();
    console.log("end the server");
    await page.locator(".statusbar-item", { hasText: "Dispatch Lens" }).locator(".codicon-loading").waitFor();
    await page.locator(".statusbar-item", { hasText: "Dispatch Lens" }).locator(".codicon-dashboard").waitFor();
    await command(page, "Run Function");
    await toast(page, "a call").waitFor();

    await palette(page, "huge.mlir");
    await page.locator(".tab.active", { hasText: "huge.mlir" }).waitFor();
    await page.locator(".monaco-button", { hasText: "Open Anyway" }).waitFor();
    await page.locator(".editor-actions .codicon-graph").click();
    const report = page.frameLocator("iframe.webview").frameLocator("#active-frame");
    await report.locator("h1", { hasText: "huge.mlir" }).waitFor();
    assert.equal(await report.locator("#sites tbody tr").count(), 3);
  },

  async install(page) {
    await open(page, "hidden_nan.stream.mlir");
    assert.match(await toast(page, "was not found").innerText(), /Tried PATH/);
    await toast(page, "was not found").locator(".monaco-button", { hasText: "Install" }).click();
    await page.locator(".quick-input-list .monaco-list-row", { hasText: "With IREE" }).waitFor();
    await page.locator(".quick-input-list .monaco-list-row", { hasText: "Without IREE" }).click();
    await page.locator(".codelens-decoration a", { hasText: "3 dispatch sites" }).waitFor({ timeout: 240_000 });
  },

  async untrusted(page) {
    await open(page, "hidden_nan.stream.mlir");
    await page.locator(".codelens-decoration a", { hasText: "3 dispatch sites" }).waitFor();
    await command(page, "Run Function");
    await toast(page, "nothing executes in a workspace that is not trusted").waitFor();

    await inExplorer(page, "export.pt2").click();
    await webview(page).locator("p", { hasText: "can run any code" }).waitFor();
    await picture(page, "pt2");
    await webview(page).locator("button", { hasText: "Load" }).click();
    await webview(page).locator("p", { hasText: "not trusted" }).waitFor();
  },
};

(async () => {
  const browser = await chromium.launch({
    executablePath: execFileSync("which", ["chromium"]).toString().trim(),
    args: ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"],
  });
  const page = await browser.newPage({ viewport: { width: 1400, height: 760 } });
  page.setDefaultTimeout(60_000);
  try {
    await scenarios[scenario](page);
  } catch (error) {
    if (pictures) await page.screenshot({ path: `${pictures}/failure-${scenario}.png` });
    throw error;
  } finally {
    await browser.close();
  }
})();

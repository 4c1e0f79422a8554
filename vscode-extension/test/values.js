// The steps of workbench.js that look at values. They start in hidden_nan.stream.mlir, once its NaN has been found.
const assert = require("node:assert/strict");

exports.lookAtValues = async function (page, palette, text, pictures) {
  const lineOf = (marker) => text.split("\n").findIndex((line) => line.includes(marker)) + 1;
  await palette(page, `:${lineOf("arith.divf")}`);
  await page.locator(".view-line", { hasText: /arith\.divf.*Inf,\sInf\s→\sNaN/ }).waitFor();
  if (pictures) await palette(page, ">Notifications: Clear All Notifications");
  if (pictures) await page.keyboard.press("Control+B");
  await palette(page, ">Dispatch Lens: View Tensors");

  const viewer = page.frameLocator("iframe.webview:visible").frameLocator("#active-frame");
  await viewer.locator("#element", { hasText: "NaN" }).waitFor();
  assert.equal(await viewer.locator("#data").innerText(), "synthetic data");
  assert.equal(await viewer.locator("#marks").innerText(), "NaN");
  assert.equal(await viewer.locator("td.chosen").innerText(), "NaN");

  await viewer.locator("#tensor").selectOption({ label: "input 0 · 16x32xf32" });
  await viewer.locator("#element", { hasText: "Inf" }).waitFor();
  if (pictures) await page.screenshot({ path: `${pictures}/tensors.png` });
  await viewer.locator("#site").selectOption("2");
  await viewer.locator("#extent", { hasText: "16 × 8" }).waitFor();

  await page.locator(".tab.active").first().click();
  await page.keyboard.press("Control+Shift+K"); // That deletes the cursor's line.
  await viewer.locator("#old", { hasText: "These values are old" }).waitFor();
  await page.keyboard.press("Control+Z");
  await viewer.locator("#old").waitFor({ state: "hidden" });
};

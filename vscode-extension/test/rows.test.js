const assert = require("node:assert/strict");
const { test } = require("node:test");
const { figureText, grouped, ranked, siteDescription } = require("../dist/rows.js");

const site = (line, time, others = {}) => ({
  line,
  name: "main_dispatch_0_matmul_4x4x4_f32",
  label: null,
  groups: { kind: "matmul" },
  function: "main",
  calls: 1,
  figures: { time },
  texts: { time: time && `${time} ns`, ireeTime: null },
  remarks: [],
  ...others,
});

test("a looped site shows the total that it is ranked by, and its count", () => {
  const looped = site(4, 3000, { calls: 30, texts: { time: "100 ns", ireeTime: "250 ns" } });
  assert.equal(ranked([site(1, null), site(2, 900), looped], "time")[0], looped);
  assert.equal(figureText(looped, "time"), "3 µs");
  assert.equal(siteDescription(looped), "IREE 250 ns each · matmul_4x4x4_f32 · ×30 · line 5");
});

test("a group has no time unless each of its sites has one", () => {
  const [complete] = grouped([site(1, 400), site(2, 700)], "kind");
  const [partial] = grouped([site(1, 400), site(2, null)], "kind");
  assert.equal(figureText(complete, "time"), "1.1 µs");
  assert.equal(figureText(partial, "time"), "not timed");
});

test("a row says what a comparison and an optimization found", () => {
  assert.match(siteDescription(site(1, 5, { remarks: ["error 1.0e-03"] })), /^error 1.0e-03 · matmul/);
});

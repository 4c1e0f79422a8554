const assert = require("node:assert/strict");
const { test } = require("node:test");
const { ranked, siteDescription } = require("../dist/rows.js");

const site = (line, time, others = {}) => ({
  line,
  name: "main_dispatch_0_matmul_4x4x4_f32",
  label: null,
  calls: 1,
  figures: { time },
  texts: { time: time && `${time} ns`, ireeTime: null },
  remarks: [],
  ...others,
});

test("a looped site is ranked by its total, and shows its count", () => {
  const looped = site(4, 3000, { calls: 30, texts: { time: "100 ns", ireeTime: "250 ns" } });
  assert.equal(ranked([site(1, null), site(2, 900), looped], "time")[0], looped);
  assert.equal(siteDescription(looped), "IREE 250 ns each · matmul_4x4x4_f32 · ×30 · line 5");
});

test("a row says what a comparison and an optimization found", () => {
  assert.match(siteDescription(site(1, 5, { remarks: ["error 1.0e-03"] })), /^error 1.0e-03 · matmul/);
});

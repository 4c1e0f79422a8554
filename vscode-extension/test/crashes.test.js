const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Crashes } = require("../dist/crashes.js");

test("a server is restarted until it has crashed five times within three minutes", () => {
  const crashes = new Crashes();
  const verdicts = [0, 1, 2, 3, 4, 300].map((seconds) => crashes.allowsRestart(1000 * seconds));
  assert.deepEqual(verdicts, [true, true, true, true, false, true]);
});

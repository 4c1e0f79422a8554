const assert = require("node:assert/strict");
const { test } = require("node:test");
const { candidates, search } = require("../dist/locating.js");

const printing = (origin, text) => ({
  origin,
  command: process.execPath,
  args: ["-e", `console.log("${text}")`, "--"],
});

test("a setting is the only candidate", () => {
  assert.deepEqual(
    candidates("/own/server", "/python", "/private").map((each) => each.command),
    ["/own/server"],
  );
  assert.deepEqual(
    candidates("", "/python", "/private").map((each) => each.origin),
    ["the selected Python", "PATH", "the private environment"],
  );
});

test("the search takes the first real server, and says what it tried", async () => {
  const absent = { origin: "first", command: "no-such-tool-here", args: [] };
  const { found, tried } = await search([
    absent,
    printing("second", "other 1.0"),
    printing("third", "dispatchlens 0.1.0"),
  ]);
  assert.equal(found.origin, "third");
  assert.match(tried.join("; "), /first \(no-such-tool-here: not found\); second .*not Dispatch Lens/);
});

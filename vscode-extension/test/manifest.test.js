const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { test } = require("node:test");
const { contributes } = require("../package.json");

test("every contributed command has a handler, and every menu entry a command", () => {
  const source = readFileSync(`${__dirname}/../src/commands.ts`, "utf8");
  const names = contributes.commands.map((each) => each.command);
  assert.deepEqual(
    names.filter((name) => !source.includes(` ${name.split(".")[1]}: `)),
    [],
  );
  assert.deepEqual(
    Object.values(contributes.menus)
      .flat()
      .filter((entry) => !names.includes(entry.command)),
    [],
  );
});

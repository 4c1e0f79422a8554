const assert = require("node:assert/strict");
const { test } = require("node:test");
const { followed } = require("../dist/lines.js");

const edit = (startLine, startCharacter, endLine, endCharacter, lineBreaksAdded) => ({
  startLine,
  startCharacter,
  endLine,
  endCharacter,
  lineBreaksAdded,
});

test("a line moves with the lines that are added and removed above it", () => {
  assert.equal(followed(10, [edit(2, 3, 2, 3, 5)]), 15);
  assert.equal(followed(10, [edit(2, 0, 5, 0, 0), edit(0, 0, 0, 0, 1)]), 8);
  assert.equal(followed(10, [edit(9, 0, 10, 0, 0)]), 9);
  assert.equal(followed(10, [edit(10, 0, 10, 0, 2)]), 12);
});

test("a line stays when it is typed in, or when the lines below change", () => {
  assert.equal(followed(10, [edit(10, 4, 10, 6, 0), edit(10, 80, 10, 80, 1), edit(11, 0, 14, 0, 0)]), 10);
});

test("a removed line is nowhere", () => {
  assert.equal(followed(10, [edit(10, 0, 11, 0, 0)]), undefined);
  assert.equal(followed(10, [edit(3, 2, 20, 0, 30)]), undefined);
});

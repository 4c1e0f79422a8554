// Asks for the inputs of a function, one at a time.

import * as vscode from "vscode";
import { withoutLinks } from "./notifications";
import { AskInputsParams } from "./protocol";

const PROMPT = "A shape gets synthetic data. Or give values, as in 4xf32=1,2,3,4, or @file.npy.";
const CHOOSE_FILE: vscode.QuickInputButton = {
  iconPath: new vscode.ThemeIcon("folder-opened"),
  tooltip: "Choose a .npy file",
};

/** Returns an input for each parameter, or null if the user gives up. A size in one answer is filled in for the next. */
export async function askInputs(question: AskInputsParams): Promise<string[] | null> {
  const symbols = Object.keys(question.symbols);
  const knownSizes = new Map<string, string>();
  const answers: string[] = [];
  for (const [index, parameter] of question.parameters.entries()) {
    const title = `@${question.function}: input ${index + 1} of ${question.parameters.length}, ${parameter}`;
    const dimensions = parameter.split("×");
    const withKnownSizes = dimensions.map((dimension) => knownSizes.get(dimension) ?? dimension);
    const suggestion = question.current?.[index] ?? withKnownSizes.join("x");
    const answer = await askForInput(title, suggestion, symbols, question.problem);
    if (!answer) return null;
    noteSizes(knownSizes, dimensions, answer);
    answers.push(answer);
  }
  return answers;
}

/** Notes the number that an answer has in the place of each of a parameter's dimensions. */
function noteSizes(knownSizes: Map<string, string>, dimensions: string[], answer: string): void {
  const sizes = answer.split("x");
  for (const [axis, dimension] of dimensions.entries()) {
    const size = sizes[axis];
    if (size && /^\d+$/.test(size)) knownSizes.set(dimension, size);
  }
}

/** Returns the first of the symbols of dynamic sizes that is still in an input. */
function firstSymbolIn(input: string, symbols: string[]): string | undefined {
  return input.split("x").find((dimension) => symbols.includes(dimension));
}

/** Returns one input, typed or chosen as a file, or undefined if the user gives up. */
async function askForInput(
  title: string,
  suggestion: string,
  symbols: string[],
  problem?: string | null,
): Promise<string | undefined> {
  const box = vscode.window.createInputBox();
  box.title = title;
  box.prompt = PROMPT;
  box.value = suggestion;
  if (problem) box.validationMessage = withoutLinks(problem);
  box.buttons = [CHOOSE_FILE];
  box.ignoreFocusOut = true;
  const symbol = firstSymbolIn(suggestion, symbols);
  if (symbol) {
    const start = suggestion.indexOf(symbol);
    box.valueSelection = [start, start + symbol.length];
  }
  try {
    return await answerFrom(box, symbols);
  } finally {
    box.dispose();
  }
}

/** Shows a box, and waits for an answer that has no symbol left in it. */
function answerFrom(box: vscode.InputBox, symbols: string[]): Promise<string | undefined> {
  return new Promise((resolve) => {
    let isChoosingFile = false;
    const suggestion = box.value;
    box.onDidChangeValue((value) => {
      if (value !== suggestion) box.validationMessage = undefined;
    });
    box.onDidAccept(() => {
      const symbol = firstSymbolIn(box.value, symbols);
      if (symbol) {
        box.validationMessage = `Write a number in place of ${symbol}.`;
      } else {
        resolve(box.value.trim());
      }
    });
    box.onDidTriggerButton(async () => {
      isChoosingFile = true;
      const files = await vscode.window.showOpenDialog({ filters: { "NumPy arrays": ["npy"] } });
      const file = files?.[0];
      resolve(file ? `@${file.fsPath}` : undefined);
    });
    box.onDidHide(() => {
      // The file dialog hides the box too.
      if (!isChoosingFile) resolve(undefined);
    });
    box.show();
  });
}

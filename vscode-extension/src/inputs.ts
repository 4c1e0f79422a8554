// Asks for the inputs of a function, one at a time.

import * as vscode from "vscode";

interface Question {
  function: string;
  parameters: string[];
  symbols: Record<string, string>;
  current?: string[] | null;
}

const FROM_FILE: vscode.QuickInputButton = {
  iconPath: new vscode.ThemeIcon("folder-opened"),
  tooltip: "Choose a .npy file",
};

function askOne(title: string, prompt: string, value: string, open: string[]): Promise<string | undefined> {
  const box = Object.assign(vscode.window.createInputBox(), {
    title,
    prompt,
    value,
    buttons: [FROM_FILE],
    ignoreFocusOut: true,
  });
  const unfilled = () => box.value.split("x").find((part) => open.includes(part));
  if (unfilled()) box.valueSelection = [value.indexOf(unfilled()!), value.indexOf(unfilled()!) + unfilled()!.length];
  return new Promise<string | undefined>((resolve) => {
    let isBrowsing = false;
    box.onDidChangeValue(() => (box.validationMessage = undefined));
    box.onDidAccept(() => {
      if (unfilled()) box.validationMessage = `Write a number in place of ${unfilled()}.`;
      else resolve(box.value.trim());
    });
    box.onDidTriggerButton(async () => {
      isBrowsing = true;
      const [file] = (await vscode.window.showOpenDialog({ filters: { "NumPy arrays": ["npy"] } })) ?? [];
      resolve(file && `@${file.fsPath}`);
    });
    box.onDidHide(() => isBrowsing || resolve(undefined));
    box.show();
  }).finally(() => box.dispose());
}

/** A size that one answer gives is filled in for the next. Null if the user gives up. */
export async function askInputs(question: Question): Promise<string[] | null> {
  const sizes = new Map<string, string>();
  const answers: string[] = [];
  for (const [place, parameter] of question.parameters.entries()) {
    const parts = parameter.split("×");
    const answer = await askOne(
      `@${question.function}: input ${place + 1} of ${question.parameters.length}, ${parameter}`,
      "A shape gets synthetic data. Or give values, as in 4xf32=1,2,3,4, or @file.npy.",
      question.current?.[place] ?? parts.map((part) => sizes.get(part) ?? part).join("x"),
      Object.keys(question.symbols),
    );
    if (!answer) return null;
    answer.split("x").forEach((size, axis) => /^\d+$/.test(size) && sizes.set(parts[axis] ?? "", size));
    answers.push(answer);
  }
  return answers;
}

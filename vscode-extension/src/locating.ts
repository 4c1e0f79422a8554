// Finds a server that starts, and installs the bundled one.

import { execFile } from "node:child_process";
import { readdir } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

export interface Candidate {
  origin: string;
  command: string;
  args: string[];
}

export interface Search {
  found?: Candidate;
  tried: string[];
}

/** Runs outside the workspace and without a shell, so that nothing in the workspace can stand in for a tool. */
export function execute(command: string, args: string[], timeout = 0, signal?: AbortSignal): Promise<string> {
  return new Promise((resolve, reject) => {
    execFile(command, args, { cwd: tmpdir(), timeout, signal, maxBuffer: 64 << 20 }, (error, stdout, stderr) => {
      const said = stderr.trim().split("\n").slice(-3).join(" ");
      if (error) reject(new Error(error.code === "ENOENT" ? "not found" : said || error.message));
      else resolve(stdout);
    });
  });
}

export function pythonIn(environment: string): string {
  return process.platform === "win32" ? join(environment, "Scripts", "python.exe") : join(environment, "bin", "python");
}

/** A path in the settings is the only candidate: the user would not want another server in its place. */
export function candidates(setting: string, python: string | undefined, environment: string): Candidate[] {
  if (setting) return [{ origin: "the setting dispatchlens.serverPath", command: setting, args: [] }];
  const asModule = ["-P", "-m", "dispatchlens"];
  return [
    ...(python ? [{ origin: "the selected Python", command: python, args: asModule }] : []),
    { origin: "PATH", command: "dispatchlens", args: [] },
    { origin: "the private environment", command: pythonIn(environment), args: asModule },
  ];
}

export async function search(list: Candidate[]): Promise<Search> {
  const tried: string[] = [];
  for (const candidate of list) {
    try {
      const printed = await execute(candidate.command, [...candidate.args, "--version"], 30_000);
      if (printed.startsWith("dispatchlens ")) return { found: candidate, tried };
      tried.push(`${candidate.origin} (${candidate.command}: not Dispatch Lens)`);
    } catch (error) {
      tried.push(`${candidate.origin} (${candidate.command}: ${(error as Error).message})`);
    }
  }
  return { tried };
}

export async function install(python: string | undefined, bundled: string, environment: string, signal?: AbortSignal) {
  const wheel = (await readdir(bundled)).find((name) => name.endsWith(".whl"));
  if (!wheel) throw new Error("this build of the extension bundles no wheel");
  const names = [python, "python3", "python", "python3.13", "python3.12", "python3.11"].filter(
    (name) => name !== undefined,
  );
  for (const name of names) {
    try {
      await execute(name, ["-I", "-c", "import sys, ensurepip; sys.exit(sys.version_info < (3, 11, 5))"], 30_000);
    } catch {
      continue;
    }
    await execute(name, ["-I", "-m", "venv", "--clear", environment], 0, signal);
    await execute(pythonIn(environment), ["-P", "-m", "pip", "install", "--quiet", join(bundled, wheel)], 0, signal);
    return;
  }
  throw new Error(`it needs Python 3.11.5 or later with venv, and none of these is that: ${names.join(", ")}`);
}

// What the server adds to LSP. Its side of these types is in `server/dispatchlens/lsp/messages.py`.

import { NotificationType, Range, RequestType } from "vscode-languageclient/node";
import type { SliceParams, TensorSlice } from "../viewer/messages";

/** The part of a command's argument that the user's choice decides. */
export interface CommandOptions {
  all?: boolean;
  backend?: string;
  memory?: boolean;
  phase?: string;
  form?: "configured" | "llvm" | "assembly";
  path?: string;
  budget?: number;
  function?: string;
  site?: number;
  execution?: number;
}

/** The one object that every command of the server takes. */
export interface CommandArguments extends CommandOptions {
  uri: string;
  range?: Range;
  otherRanges?: Range[];
}

/** The part of a command's answer that the extension reads. */
export interface CommandAnswer {
  files?: string[];
}

export type Measure = "time" | "flops" | "bytes";

export type Grouping = "site" | "export" | "kind" | "layer" | "source";

interface Figures {
  /** Of all executions in one call. One that is not known is null. */
  figures: Record<Measure, number | null>;
  /** Each figure as the row shows it. */
  headlines: Record<Measure, string>;
}

export interface Group extends Figures {
  name: string;
  sites: Site[];
}

export type Row = Site | Group;

/** A dispatch site. Its line counts from 0. */
export interface Site extends Figures {
  line: number;
  name: string;
  /** What the model calls the site. */
  label: string | null;
  calls: number | null;
  /** The figures of one execution. */
  texts: Record<Measure | "ireeTime", string | null>;
  detail: string | null;
  /** Its error beside a reference, and what the optimised module runs for it. */
  remarks: string[];
}

/** The nanoseconds that the sites of a line take in one call. */
export interface LineTime {
  line: number;
  time: number;
}

export interface AskInputsParams {
  function: string;
  /** The type of each parameter, with a symbol for each dynamic size, as in `n×64×f32`. */
  parameters: string[];
  /** What each of those symbols stands for. */
  symbols: Record<string, string>;
  /** The inputs that the function has so far. */
  current?: string[] | null;
  /** Why those were refused. */
  problem?: string | null;
}

export interface AskReferenceParams {
  /** The paths of the programs beside the document, with the most likely first. */
  candidates: string[];
}

export interface ResultsChangedParams {
  uri: string;
  /** Whether the settings, the inputs or a file have changed since the document's latest report was made. */
  isReportOld: boolean;
}

export const SITES = new RequestType<{ uri: string; by: Grouping }, Row[], void>("dispatchlens/sites");
export const TIMES = new RequestType<{ uri: string }, LineTime[], void>("dispatchlens/times");
export const TENSOR_SLICE = new RequestType<SliceParams, TensorSlice, void>("dispatchlens/tensorSlice");
export const ASK_INPUTS = new RequestType<AskInputsParams, string[] | null, void>("dispatchlens/askInputs");
export const ASK_REFERENCE = new RequestType<AskReferenceParams, string | null, void>("dispatchlens/askReference");
export const RESULTS_CHANGED = new NotificationType<ResultsChangedParams>("dispatchlens/resultsChanged");

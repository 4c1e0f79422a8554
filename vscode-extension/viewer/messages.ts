// What the tensor viewer's page is told and asks. The server's side is in `server/dispatchlens/lsp/tensor_messages.py`.

export type Shown = "values" | "reference" | "difference";

/** The dimensions along the rows and the columns of a slice. Null is one that the tensor lacks. */
export type Axes = [number | null, number | null];

export interface TensorChoice {
  name: string;
  shape: number[];
  notes: string[];
  isSignless: boolean;
  hasReference: boolean;
}

export interface ViewedTensors {
  view: string;
  function: string | null;
  /** Null stands for the function's arguments and results. */
  site: number | null;
  execution: number;
  backend: string;
  data: "given" | "synthetic";
  notes: string[];
  tensors: TensorChoice[];
  chosen: number;
  sites: { site: number; name: string; executions: number }[];
}

/** The server chooses what is left out. */
export interface SliceQuestion {
  view: string;
  tensor: number;
  shown: Shown;
  axes?: Axes;
  index?: number[];
  isUnsigned?: boolean;
  isLogarithmic?: boolean;
}

export interface SliceParams extends SliceQuestion {
  uri: string;
}

export interface HeatMap {
  rows: number;
  columns: number;
  /** How many rows of the slice a cell covers. */
  cellRows: number;
  cellColumns: number;
  /** A byte for each cell, in base 64. */
  levels: string;
}

export interface SlicePictures {
  axes: Axes;
  index: number[];
  element: string;
  heatMap: HeatMap;
  isDiverging: boolean;
  scaleLabels: string[];
  numbers: { rows: number[]; columns: number[]; texts: string[][]; levels: number[][] };
  histogram: { count: number; low: string; high: string }[];
}

export type Landmark = "firstNan" | "firstInf" | "largest";

export interface TensorSlice {
  summary: string;
  figures: Record<Landmark, number[] | null>;
  isUnsigned: boolean;
  isLogarithmic: boolean;
  pictures: SlicePictures | null;
  isOld: boolean;
}

export type ToPage =
  | { kind: "tensors"; viewed: ViewedTensors }
  | { kind: "slice"; slice: TensorSlice }
  | { kind: "problem"; text: string }
  | { kind: "runFailed" }
  | { kind: "changed" };

export type FromPage =
  | { kind: "loaded" }
  | { kind: "slice"; question: SliceQuestion }
  | { kind: "run"; site: number | null; execution: number };

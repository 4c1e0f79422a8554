"""Gives each dispatch the same operands on IREE as it had on our device, and finds the first whose results differ."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.reproducers import reproducer_function
from dispatchlens_analyses.rewrites.standalone import compile_flags, spelling_of, standalone_module
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.backends.iree_backend import device_flags
from dispatchlens_hal.backends.iree_tools import IreeError, IreeTools
from dispatchlens_hal.comparing import difference
from dispatchlens_hal.device.instance import array_from
from dispatchlens_hal.jobs import Job, Json, Progress
from dispatchlens_hal.measure.operands import Observation, Observer, reproducer
from dispatchlens_hal.measure.sites import place_of, selected
from dispatchlens_native.cache import digest


def verify(program: Program, job: Job, progress: Progress) -> Json:
    """The options are `tools`, `rtol`, `atol` and `origin`."""
    tools: IreeTools = job.options.get("tools", IreeTools())
    tools.find("iree-compile")
    subjects, findings, agreed, files = selected(program, job), list[Json](), set[Op](), dict[str, object]()

    def on_iree(seen: Observation, folder: Path) -> list[Any]:
        assert seen.dispatch.export
        text = standalone_module(
            program, [], [seen.dispatch.export], reproducer_function("main", seen.dispatch, spelling_of(program))
        )
        binary = folder / f"{digest(text)}.vmfb"
        if not binary.exists():
            tools.run("iree-compile", *compile_flags(program), *tools.compile_flags, "-", "-o", str(binary), given=text)
        inputs, outputs = (
            [folder / f"{side}{place}.npy" for place in range(len(arrays))]
            for side, arrays in (("input", seen.inputs), ("output", seen.outputs))
        )
        for path, array in zip(inputs, seen.inputs):
            np.save(path, array)
        flags = [*(f"--input=@{path}" for path in inputs), *(f"--output=@{path}" for path in outputs)]
        tools.run("iree-run-module", f"--module={binary}", *device_flags(program, tools, 1), "--function=main", *flags)
        return [np.load(path) for path in outputs]

    def compare(seen: Observation) -> bool:
        op = seen.dispatch.op
        progress({"doing": "verifying", **place_of(op), "done": len(agreed), "total": len(subjects)})
        try:
            theirs = on_iree(seen, Path(scratch))
        except IreeError as error:
            findings.append(
                {**place_of(op), "severity": "error", "code": "iree-failed", "message": error.message, "related": []}
            )
            return True
        for piece, *pair in zip(seen.pieces, seen.outputs, theirs):
            ours, iree = (
                array_from(np.ascontiguousarray(each).reshape(-1).view(np.uint8), piece.element, piece.shape)
                for each in pair
            )
            if found := difference(
                iree, ours, job.options.get("rtol"), job.options.get("atol"), ("IREE", "our CPU HAL")
            ):
                findings.append(
                    {
                        **place_of(op),
                        "severity": "error",
                        "code": "mismatch",
                        "message": f"binding {piece.binding}: {found}",
                        "related": [],
                    }
                )
                files.update(
                    reproducer(program, seen, job.options.get("origin", "the program"), bool(device.synthetic))
                )
                return True
        agreed.add(op)
        return False

    device = Observer(job, progress, compare)
    with tempfile.TemporaryDirectory(prefix="dispatchlens-") as scratch:
        function = device.run(program)
    unreached = "the comparison ended before it" if findings else f"a call of @{function.symbol} does not reach it"
    failed = {each["offset"] for each in findings}
    return {
        "schema": 1,
        "function": function.symbol,
        "data": "synthetic" if device.synthetic else "given",
        "synthetic": sorted(device.synthetic),
        "findings": findings,
        "agreed": [each.op.line for each in subjects if each.op in agreed],
        "skipped": [
            {
                **place_of(each.op),
                "symbol": each.symbol,
                "reason": device.seen.get(each.op) or ("it writes nothing" if each.op in device.seen else unreached),
            }
            for each in subjects
            if each.op not in agreed and each.op.start not in failed
        ],
        "files": files,
    }

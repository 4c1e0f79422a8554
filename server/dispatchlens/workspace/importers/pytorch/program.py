"""The program that imports a .pt2 archive."""

from collections.abc import Mapping
from pathlib import Path

from torch.export import ExportedProgram

from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.importers.apart import ModelError, answer
from dispatchlens.workspace.importers.pytorch.archives import load_program
from dispatchlens.workspace.importers.pytorch.decomposing import lowerable
from dispatchlens.workspace.importers.pytorch.nodes import described, kind_of, label_nodes, label_of
from dispatchlens.workspace.importers.pytorch.signatures import DynamicSizes, input_nodes, output_nodes


def import_model(path: Path, weights_path: str, sizes: Mapping[str, int]) -> ImportedModel:
    """Returns the program's text, with the label of each node as a location, and writes its weights."""
    program = load_program(path)
    nodes = label_nodes(program)
    _refuse_dropout(program)
    dynamic_sizes = DynamicSizes(program)
    dynamic_sizes.fix(sizes)
    decomposed, text, weights, unlowered = lowerable(program)
    if static := dynamic_sizes.now_static():
        raise ModelError(
            f"an op that IREE lacks is decomposed for only one value of {static[0]}; export it with that size static"
        )
    outputs = zip(output_nodes(program), output_nodes(decomposed))
    return ImportedModel(
        framework="pytorch",
        text=text,
        inputs=[dynamic_sizes.value_of(node.name, node) for node in input_nodes(program)],
        outputs=[dynamic_sizes.value_of(saved.name, node) for saved, node in outputs],
        nodes=nodes,
        weights_path=weights.save(weights_path),
        data_files=[],
        size_ranges=dynamic_sizes.ranges(),
        unlowered=[label for label in map(label_of, unlowered) if label in nodes],
    )


def _refuse_dropout(program: ExportedProgram) -> None:
    """Raises `ModelError` for a model that was exported while training, whose results would be random."""
    for node in program.graph.nodes:
        if kind_of(node).startswith("aten."):
            names = (argument.name for argument in node.target._schema.arguments)
            given = dict(zip(names, node.args)) | node.kwargs
            if given.get("dropout_p") or (given.get("train") and (given.get("p") or given.get("dropout"))):
                raise ModelError(f"{described(node)} drops values at random; call .eval() on the model before export")


if __name__ == "__main__":
    answer(import_model)

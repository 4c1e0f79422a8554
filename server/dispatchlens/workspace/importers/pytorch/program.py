"""The program that imports a .pt2 archive."""

from collections.abc import Mapping
from pathlib import Path

from torch.export import ExportedProgram

from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.importers.apart import ModelError, answer
from dispatchlens.workspace.importers.pytorch.archives import load_program
from dispatchlens.workspace.importers.pytorch.decomposing import lowerable
from dispatchlens.workspace.importers.pytorch.nodes import described, kind_of, label_nodes
from dispatchlens.workspace.importers.pytorch.signatures import DynamicSizes, input_nodes, output_nodes


def import_model(path: Path, weights_path: str, sizes: Mapping[str, int]) -> ImportedModel:
    """Returns the program's text, with the label of each node as a location, and writes its weights."""
    program = load_program(path)
    nodes = label_nodes(program)
    _refuse_dropout(program)
    dynamic_sizes = DynamicSizes(program)
    dynamic_sizes.fix(sizes)
    decomposed, text, weights = lowerable(program)
    if static := dynamic_sizes.now_static():
        raise ModelError(
            f"an op that IREE lacks can only be decomposed for one value of {static[0]}, as a recurrent layer is "
            f"for one length; export it with that size static, or give {static[0]} a value as a named dimension"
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
    )


def _refuse_dropout(program: ExportedProgram) -> None:
    """Raises `ModelError` for a model that was exported while training, whose results would be random."""
    for node in program.graph.nodes:
        if kind_of(node).startswith("aten."):
            arguments = (
                dict(zip((argument.name for argument in node.target._schema.arguments), node.args)) | node.kwargs
            )
            if arguments.get("dropout_p") or (
                arguments.get("train") and (arguments.get("p") or arguments.get("dropout"))
            ):
                raise ModelError(f"{described(node)} drops values at random; call .eval() on the model before export")


if __name__ == "__main__":
    answer(import_model)

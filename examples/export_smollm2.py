"""Exports pretrained SmolLM2-135M as `smollm2.mlir`, with its weights in `smollm2.irpa`.

It needs `pip install torch transformers iree-turbine`, and writes to the folder that it is given.
"""

import sys
from pathlib import Path

import torch
from iree.turbine import aot
from transformers import AutoModelForCausalLM, DynamicCache

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Steps(torch.nn.Module):
    """The two steps of generation. Each returns the next token's logits, and the keys and values of all layers."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16).eval()

    def step(self, tokens, cache):
        logits = self.model(tokens, past_key_values=cache, logits_to_keep=1).logits
        keys = torch.stack([layer.keys for layer in cache.layers])
        values = torch.stack([layer.values for layer in cache.layers])
        return logits.float(), keys, values


def main(folder: Path) -> None:
    steps = Steps()
    aot.externalize_module_parameters(steps, external_scope="model")
    aot.save_module_parameters(folder / "smollm2.irpa", steps)

    config = steps.model.config
    cached = torch.zeros(config.num_hidden_layers, 1, config.num_key_value_heads, 8, config.head_dim).bfloat16()
    length = torch.export.Dim.DYNAMIC
    programs = aot.FxProgramsBuilder(steps)

    @programs.export_program(args=(torch.ones(1, 8).long(),), dynamic_shapes={"tokens": {1: length}}, strict=False)
    def prefill(module, tokens):
        return module.step(tokens, DynamicCache())

    @programs.export_program(
        args=(torch.ones(1, 1).long(), cached, cached.clone()),
        dynamic_shapes={"token": None, "keys": {3: length}, "values": {3: length}},
        strict=False,
    )
    def decode(module, token, keys, values):
        cache = DynamicCache()
        for layer in range(len(keys)):
            cache.update(keys[layer], values[layer], layer)
        return module.step(token, cache)

    aot.export(programs).save_mlir(folder / "smollm2.mlir")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Exports a T5 checkpoint as three graphs, with the inputs and outputs that Optimum's have."""

import inspect
import warnings

from translators import FILES

T5_SMALL = "google-t5/t5-small", "df1b051c49625cf57a3d0d8d3863ed4d13564fe4"


def export(model, folder):
    import torch
    import transformers

    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"  # By version.
    layers = range(model.config.num_decoder_layers)
    places = [
        f"{i}.{attention}.{kind}" for i in layers for attention in ("decoder", "encoder") for kind in ("key", "value")
    ]

    def encode(ids, mask):
        return model.encoder(input_ids=ids, attention_mask=mask)[0]

    def start(ids, mask, states, cache=None):
        outputs = model(decoder_input_ids=ids, attention_mask=mask, encoder_outputs=(states,), **{name: cache})
        pairs = zip(outputs[name].self_attention_cache.layers, outputs[name].cross_attention_cache.layers, strict=True)
        return outputs.logits, *(x for pair in pairs for layer in pair for x in (layer.keys, layer.values))

    def go_on(ids, mask, *past):
        halves = transformers.DynamicCache(), transformers.DynamicCache()
        for at in range(0, len(past), 2):
            halves[at // 2 % 2].update(*past[at : at + 2], at // 4)
        unread = mask[:, :, None].float().expand(-1, -1, model.config.d_model)
        logits, *present = start(ids, mask, unread, transformers.EncoderDecoderCache(*halves))
        return logits, *(x for place, x in zip(places, present, strict=True) if ".decoder." in place)

    def save(part, function, examples, inputs, outputs):
        module = type("Part", (torch.nn.Module,), {"forward": lambda _, *args: function(*args)})()
        module.model = model
        axes = {x: {0: "batch", 2 if "." in x else 1: f"{x} length"} for x in (*inputs, *outputs)}
        names = {"input_names": inputs, "output_names": outputs, "dynamic_axes": axes}
        torch.onnx.export(module.eval(), examples, folder / FILES[part], **names, dynamo=False)

    folder.mkdir()
    # Padding and several tokens, so that the trace takes no shortcut.
    ids, mask = torch.ones(2, 3, dtype=torch.int64), torch.tensor([[1] * 5, [1] * 4 + [0]])
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        states, tokens = encode(mask, mask), ["input_ids", "encoder_attention_mask"]
        present, past = [f"present.{x}" for x in places], [f"past_key_values.{x}" for x in places]
        save("encoder", encode, (mask + 1, mask), ["input_ids", "attention_mask"], ["last_hidden_state"])
        save("decoder", start, (ids, mask, states), [*tokens, "encoder_hidden_states"], ["logits", *present])
        examples, own = (ids[:, :1], mask, *start(ids, mask, states)[1:]), [x for x in present if ".decoder." in x]
        save("decoder_with_past", go_on, examples, [*tokens, *past], ["logits", *own])
    model.config.save_pretrained(folder)

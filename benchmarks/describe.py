"""A tfadv model as plain arrays, from which another process builds its PyTorch twin."""


def describe(model):
    from tfadv.models.encoders import encoder_of
    from tfadv.models.resnet import ARCHITECTURES

    classifier = model.name == "classifier"
    encoder = encoder_of(model) if classifier else model
    net, standardize = ARCHITECTURES[encoder.name], encoder.get_layer("standardize")
    weights = {}
    for layer in encoder.layers:
        names = ("weight", "bias", "running_mean", "running_var")
        for name, value in zip(names, layer.get_weights(), strict=False):
            weights[f"{layer.name}.{name}"] = (
                value.transpose(3, 2, 0, 1) if value.ndim == 4 else value
            )
    if classifier:
        kernel, weights["fc.bias"] = model.layers[-1].get_weights()
        weights["fc.weight"] = kernel.T
    shape = {
        "blocks": net.blocks,
        "width": net.width,
        "bottleneck": net.bottleneck,
        "patch": net.grid and encoder.get_layer("conv1").strides[0],
        "symmetric": net.symmetric,
        "scale": list(standardize.scale),
        "offset": list(standardize.offset),
        "classes": model.output_shape[-1] if classifier else 0,
    }
    return {"shape": shape, "weights": weights}

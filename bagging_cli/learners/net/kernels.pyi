from bagging_cli.arrays import AnyArray

def activate_units(
    sums: AnyArray, biases: AnyArray, activations: AnyArray, slopes: AnyArray
) -> None: ...
def compute_waves(
    numbers: AnyArray, frequencies: AnyArray, phases: AnyArray, waves: AnyArray, slopes: AnyArray
) -> None: ...
def gather_embeddings(
    embeddings: AnyArray, embedding_indices: AnyArray, inputs: AnyArray
) -> None: ...
def scatter_gradients(
    input_gradients: AnyArray, embedding_indices: AnyArray, embedding_gradients: AnyArray
) -> None: ...
def update_parameters(
    parameters: AnyArray,
    gradients: AnyArray,
    moments: AnyArray,
    rate_factors: AnyArray,
    weight_decays: AnyArray,
    step: int,
    learning_rate: float,
) -> None: ...

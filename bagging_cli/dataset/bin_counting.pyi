from bagging_cli.arrays import FloatArray, IndexArray

def count_bins(
    values: FloatArray, edges: FloatArray, edge_offsets: IndexArray, bin_offsets: IndexArray
) -> IndexArray: ...
